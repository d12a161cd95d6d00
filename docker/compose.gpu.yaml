# The same services on a CUDA image. The host needs NVIDIA's Container Toolkit.
x-cuda: &cuda
  image: mapgen:cuda
  build:
    context: ..
    args:
      TORCH_INDEX_URL: ""
  deploy:
    resources:
      reservations:
        devices:
          - { driver: nvidia, count: all, capabilities: [gpu] }

services:
  batch-gpu:
    <<: *cuda
    extends: { file: compose.base.yaml, service: batch }
    profiles: [batch-gpu]

  api-gpu:
    <<: *cuda
    extends: { file: compose.base.yaml, service: api }
    profiles: [gpu]

  worker-gpu:
    <<: *cuda
    extends: { file: compose.base.yaml, service: worker }
    profiles: [dask-gpu]
    depends_on:
      scheduler: { condition: service_healthy }
