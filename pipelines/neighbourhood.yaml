# About 2 km² of Claremont, California. Streams NAIP, downloads OSM, fine-tunes the shipped model and maps.
#   mapgen run neighbourhood --out out/claremont
# For your own neighbourhood, add --bbox W,S,E,N.
bbox: [-117.725, 34.095, -117.710, 34.108]
training:
  steps: 600
