# The first of the two stages that make the shipped model. Run it in the benchmark data folder.
# It learns roofs and roads from ground where OSM is nearly complete. `default-model` goes on from it.
imagery: [california/train/mapped, massachusetts/train]
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf]
training:
  init: imagenet
  rounds: 0
  steps: 4500
  learning_rate: 0.015
  augmentation: 0.7
  # Roads at their own widths. The second stage narrows them.
  min_road_width_m: 1
  max_road_width_m: 60
  # Every Californian chip, and about as much ground from Massachusetts.
  max_patches: 1300
