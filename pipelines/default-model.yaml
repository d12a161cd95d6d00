# Step 9 of making the shipped models: the default one, taught by the adapted teacher. See models/README.md.
# In the benchmark data folder: mapgen train default-model --out default-model
imagery:
  - california/train
  - massachusetts/train
  - country/train/farms
  - country/train/towns
  - country/train/empty
  - country/train/no_buildings
  # A tenth of these is left out of this step, to compare the student with its teacher on large roofs.
  - country/train/unlabelled/*[1-9].tif
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf, country/labels.osm.pbf]
training:
  init: student-pasted/model
  teacher: large-adapted/model
  distillation: 0.6
  feature_distillation: 0.7
  hard_example_mining: true
  # With 0.7, the student loses parts of large, plain roofs.
  pasted_ground_share: 0.2
  rounds: 1
  steps: 11000
  screen_steps: 5000
  workers: 2
  crop_px: 160
  # Fine-tuning uses 0.3 of it.
  learning_rate: 0.025
  augmentation: 0.6
  validation_share: 0.08
  ignore: [country/unsure.geojson]
  cache: cache
  subsets:
    california: {imagery: [california/train], weight: 0.26, max_patches: 704}
    # Some of these labels are newer than the imagery. Taken as complete, they would be mined as hard examples.
    massachusetts: {imagery: [massachusetts/train], weight: 0.16, max_patches: 560}
    farms: {imagery: [country/train/farms], buildings: complete, roads: complete, weight: 0.16,
       max_patches: 900, encoded_patches: 130}
    towns: {imagery: [country/train/towns], buildings: complete, roads: complete, weight: 0.1}
    empty: {imagery: [country/train/empty], buildings: complete, roads: complete, weight: 0.07,
       encoded_patches: 400}
    desert: {imagery: [country/train/no_buildings/desert*], buildings: complete, roads: unknown, weight: 0.01,
       max_patches: 30}
    cropland: {imagery: [country/train/no_buildings/iowa*], buildings: complete, roads: unknown, weight: 0.015,
       max_patches: 150}
    paved: {imagery: [country/train/no_buildings], buildings: complete, roads: unknown, weight: 0.055}
    # Only the teacher labels these. Each patch costs it about a second.
    more_farms: {imagery: ["country/train/unlabelled/kentucky*[1-9].tif"], buildings: unknown, roads: unknown,
       weight: 0.11, max_patches: 600}
    more_desert: {imagery: ["country/train/unlabelled/desert*[1-9].tif"], buildings: unknown, roads: unknown,
       weight: 0.01, max_patches: 30}
    more_towns: {imagery: ["country/train/unlabelled/*[1-9].tif"], buildings: unknown, roads: unknown,
       weight: 0.17}
refine:
  cyclegan: false
