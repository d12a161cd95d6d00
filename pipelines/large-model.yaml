# Step 10 of making the shipped models: the large one, adapted further. See models/README.md.
# In the benchmark data folder: mapgen train large-model --out large-model
imagery:
  - california/train
  - massachusetts/train
  - country/train/farms
  - country/train/towns
  - country/train/empty
  - country/train/no_buildings
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf, country/labels.osm.pbf]
training:
  init: large-adapted/model
  adapt_encoder: true
  # The model as it was only moves OSM's labels onto the roofs, and fills their gaps.
  teacher: large-adapted/model
  distillation: 0
  rounds: 1
  steps: 1800
  # Fine-tuning uses 0.3 of it.
  learning_rate: 0.005
  seed: 1
  augmentation: 0.6
  validation_share: 0.08
  ignore: [country/unsure.geojson]
  cache: cache
  subsets:
    california: {imagery: [california/train], weight: 0.36, max_patches: 704}
    massachusetts: {imagery: [massachusetts/train], weight: 0.18, max_patches: 560}
    farms: {imagery: [country/train/farms], buildings: complete, roads: complete, weight: 0.16, max_patches: 900}
    towns: {imagery: [country/train/towns], buildings: complete, roads: complete, weight: 0.13}
    empty: {imagery: [country/train/empty], buildings: complete, roads: complete, weight: 0.08}
    desert: {imagery: [country/train/no_buildings/desert*], buildings: complete, roads: unknown, weight: 0.01,
       max_patches: 30}
    no_buildings: {imagery: [country/train/no_buildings], buildings: complete, roads: unknown, weight: 0.06,
       max_patches: 400}
refine:
  cyclegan: false
