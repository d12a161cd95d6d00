# A county. Training takes an even sample of its ground, and the map covers all of it.
#   mapgen plan county --area county.geojson
#   mapgen run county --area county.geojson --out out/county
training:
  rounds: 3
  steps: 6000
  max_patches: 4000
outputs:
  formats: [geoparquet]
