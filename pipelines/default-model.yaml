# The second of the two stages that make the shipped model. Run it in the benchmark data folder.
# It adds the ground where OSM has real gaps, and repairs all the labels.
#   mapgen train default-model-base --out base
#   mapgen train default-model --init base/model --out final
imagery: [california/train, massachusetts/train]
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf]
training:
  rounds: 1
  steps: 2500
  seed: 1
  learning_rate: 0.025
  augmentation: 0.6
  max_patches: 1600
refine:
  cyclegan_step_share: 0.03
