# Step 4 of making the shipped models: the student, with its own mistakes mined. See models/README.md.
# In the benchmark data folder: mapgen train student-mined --out student-mined
imagery:
  - california/train
  - massachusetts/train
  - country/train/farms
  - country/train/towns
  - country/train/empty
  - country/train/no_buildings
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf, country/labels.osm.pbf]
training:
  init: student-start/model
  teacher: large-frozen/model
  distillation: 0.6
  unlabelled: [country/train/unlabelled]
  unlabelled_weight: 0.13
  hard_example_mining: true
  building_crop_share: 0.5
  rounds: 1
  steps: 20000
  crop_px: 160
  # Fine-tuning uses 0.3 of it.
  learning_rate: 0.03
  augmentation: 0.6
  # Of the unlabelled imagery. Each patch costs the teacher about a second.
  max_patches: 700
  validation_share: 0.08
  ignore: [country/unsure.geojson]
  cache: cache
  subsets:
    california: {imagery: [california/train], weight: 0.29, max_patches: 704}
    massachusetts: {imagery: [massachusetts/train], weight: 0.15, max_patches: 195}
    farms: {imagery: [country/train/farms], buildings: complete, roads: complete, weight: 0.25, max_patches: 900}
    towns: {imagery: [country/train/towns], buildings: complete, roads: complete, weight: 0.13}
    empty: {imagery: [country/train/empty], buildings: complete, roads: complete, weight: 0.09}
    desert: {imagery: [country/train/no_buildings/desert*], buildings: complete, roads: unknown, weight: 0.015,
       max_patches: 30}
    no_buildings: {imagery: [country/train/no_buildings], buildings: complete, roads: unknown, weight: 0.075,
       max_patches: 400}
refine:
  cyclegan: false
