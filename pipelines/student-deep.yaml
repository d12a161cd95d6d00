# Step 6 of making the shipped models: the small one, deepened. See models/README.md.
# In the benchmark data folder: mapgen train student-deep --out student-deep
imagery:
  - california/train
  - massachusetts/train
  - country/train/farms
  - country/train/towns
  - country/train/empty
  - country/train/no_buildings
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf, country/labels.osm.pbf]
training:
  init: small-model/model
  architecture: {blocks: [2, 2, 4]}
  teacher: large-frozen/model
  distillation: 0.6
  feature_distillation: 0.7
  unlabelled: [country/train/unlabelled]
  unlabelled_weight: 0.16
  hard_example_mining: true
  rounds: 1
  steps: 9000
  crop_px: 160
  learning_rate: 0.008
  augmentation: 0.6
  # Of the unlabelled imagery. Each patch costs the teacher about a second.
  max_patches: 700
  validation_share: 0.08
  ignore: [country/unsure.geojson]
  cache: cache
  subsets:
    california: {imagery: [california/train], weight: 0.29, max_patches: 704}
    # OSM is close to complete here. Without a teacher, far more of the ground can be used.
    massachusetts: {imagery: [massachusetts/train], buildings: complete, roads: complete, weight: 0.2,
       max_patches: 1300, encoded_patches: 100}
    farms: {imagery: [country/train/farms], buildings: complete, roads: complete, weight: 0.2,
       max_patches: 900, encoded_patches: 70}
    towns: {imagery: [country/train/towns], buildings: complete, roads: complete, weight: 0.1}
    empty: {imagery: [country/train/empty], buildings: complete, roads: complete, weight: 0.08,
       encoded_patches: 400}
    desert: {imagery: [country/train/no_buildings/desert*], buildings: complete, roads: unknown, weight: 0.015,
       max_patches: 30}
    no_buildings: {imagery: [country/train/no_buildings], buildings: complete, roads: unknown, weight: 0.075,
       max_patches: 400}
refine:
  cyclegan: false
