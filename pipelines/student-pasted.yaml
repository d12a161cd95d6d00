# Step 7 of making the shipped models: the deep student, with pasted ground. See models/README.md.
# In the benchmark data folder: mapgen train student-pasted --out student-pasted
imagery:
  - california/train
  - massachusetts/train
  - country/train/farms
  - country/train/towns
  - country/train/empty
  - country/train/no_buildings
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf, country/labels.osm.pbf]
training:
  init: student-deep/model
  teacher: large-frozen/model
  distillation: 0.6
  feature_distillation: 0.7
  unlabelled: [country/train/unlabelled]
  unlabelled_weight: 0.2
  hard_example_mining: true
  pasted_ground_share: 0.7
  rounds: 1
  steps: 6000
  crop_px: 160
  # Fine-tuning uses 0.3 of it.
  learning_rate: 0.02
  augmentation: 0.6
  # Of the unlabelled imagery. Each patch costs the teacher about a second.
  max_patches: 700
  validation_share: 0.08
  ignore: [country/unsure.geojson]
  cache: cache
  subsets:
    california: {imagery: [california/train], weight: 0.27, max_patches: 704}
    # Some of these labels are newer than the imagery. Taken as complete, they would be mined as hard examples.
    massachusetts: {imagery: [massachusetts/train], weight: 0.16, max_patches: 560}
    farms: {imagery: [country/train/farms], buildings: complete, roads: complete, weight: 0.19,
       max_patches: 900, encoded_patches: 70}
    towns: {imagery: [country/train/towns], buildings: complete, roads: complete, weight: 0.1}
    empty: {imagery: [country/train/empty], buildings: complete, roads: complete, weight: 0.08,
       encoded_patches: 400}
    desert: {imagery: [country/train/no_buildings/desert*], buildings: complete, roads: unknown, weight: 0.01,
       max_patches: 30}
    cropland: {imagery: [country/train/no_buildings/iowa*], buildings: complete, roads: unknown, weight: 0.015,
       max_patches: 150}
    paved: {imagery: [country/train/no_buildings], buildings: complete, roads: unknown, weight: 0.06}
refine:
  cyclegan: false
