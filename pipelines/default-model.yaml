# Makes the shipped model. Run it in the benchmark data folder: mapgen train default-model --out final
imagery: [california/train, massachusetts/train]
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf]
training:
  init: imagenet
  rounds: 1
  steps: 12000
  augmentation: 0.4
  # Every Californian chip, and a sample of each tile of Massachusetts.
  max_patches: 1800
refine:
  cyclegan_step_share: 0.02
