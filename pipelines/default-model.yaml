# The second of the two stages that make the shipped model. Run it in the benchmark data folder.
# It adds the ground where OSM has real gaps, and repairs all the labels.
#   mapgen train default-model-base --out base
#   mapgen train default-model --init base/model --out final
imagery: [california/train, massachusetts/train]
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf]
training:
  rounds: 1
  steps: 1900
  seed: 1
  learning_rate: 0.03
  augmentation: 0.5
  max_patches: 1150
refine:
  cyclegan_step_share: 0.03
