# Step 2 of making the shipped models: the teacher, on a frozen encoder. See models/README.md.
# In the benchmark data folder: mapgen train large-frozen --out large-frozen
imagery:
  - california/train
  - massachusetts/train
  - country/train/farms
  - country/train/towns
  - country/train/empty
  - country/train/no_buildings
osm: [california/osm.osm.pbf, massachusetts/osm.osm.pbf, country/labels.osm.pbf]
training:
  init: base-model/model
  architecture: {foundation: dinov2-small}
  wall_directions: true
  # The base model only moves OSM's labels onto the roofs, and fills their gaps.
  teacher: base-model/model
  distillation: 0
  rounds: 1
  steps: 5000
  learning_rate: 0.01
  augmentation: 0.6
  validation_share: 0.08
  ignore: [country/unsure.geojson]
  cache: cache
  subsets:
    california:
      {imagery: [california/train], weight: 0.29, encoded_patches: 650, encoded_variants: 160}
    massachusetts:
      {imagery: [massachusetts/train], weight: 0.15, max_patches: 195, encoded_patches: 180, encoded_variants: 40}
    farms:
      {imagery: [country/train/farms], buildings: complete, roads: complete, weight: 0.25, max_patches: 900,
       encoded_patches: 150, encoded_variants: 300}
    towns:
      {imagery: [country/train/towns], buildings: complete, roads: complete, weight: 0.13,
       encoded_patches: 162, encoded_variants: 648}
    empty:
      {imagery: [country/train/empty], buildings: complete, roads: complete, weight: 0.09,
       encoded_patches: 387, encoded_variants: 387}
    desert:
      {imagery: [country/train/no_buildings/desert*], buildings: complete, roads: unknown, weight: 0.015,
       max_patches: 30, encoded_patches: 28, encoded_variants: 0}
    no_buildings:
      {imagery: [country/train/no_buildings], buildings: complete, roads: unknown, weight: 0.075,
       max_patches: 400, encoded_patches: 280, encoded_variants: 0}
refine:
  cyclegan: false
