# Step 1 of making the shipped models: a lean U-Net that knows towns. See models/README.md.
# In the benchmark data folder: mapgen train base-model --out base-model
imagery: [california/train, massachusetts/train]
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf]
training:
  init: imagenet
  wall_directions: false
  # As the shipped weights were trained.
  building_crop_share: 0
  rounds: 1
  steps: 9000
  learning_rate: 0.012
  # Smaller crops seldom show a large flat roof with its edges.
  crop_px: 192
  batch_size: 6
  augmentation: 0.6
  # Every Californian chip, and a sample of each tile of Massachusetts.
  max_patches: 1800
refine:
  cyclegan_step_share: 0.02
