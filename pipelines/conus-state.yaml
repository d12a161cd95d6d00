# The contiguous US, a state at a time: each has its own flights, its own OSM extract and its own output folder.
#   for state in states/*.geojson; do
#     mapgen run conus-state --area "$state" --scheduler tcp://scheduler:8786 --out "maps/$(basename "$state" .geojson)"
#   done
# A finished state is not worked on again, so the same loop resumes after a failure.
training:
  rounds: 3
  steps: 40000
  batch_size: 32
  max_patches: 20000
mapping:
  windows_per_cell: 8
outputs:
  formats: [geoparquet, flatgeobuf]
