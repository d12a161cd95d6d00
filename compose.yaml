# docker compose run --rm batch    maps ./data into ./out, or runs the demo
# docker compose up api            serves on http://localhost:8000
# Profiles: `dask` and `gpu`. See docs/deployment.md.
name: mapgen

include:
  - docker/compose.dask.yaml
  - docker/compose.gpu.yaml

services:
  batch:
    extends: { file: docker/compose.base.yaml, service: batch }
    # Keeps a bare `docker compose up` from starting a job. `run` needs no --profile.
    profiles: [batch]

  api:
    extends: { file: docker/compose.base.yaml, service: api }
