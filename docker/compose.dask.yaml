# A Dask scheduler runs any code that it is sent, so its port is never published.
services:
  scheduler:
    extends: { file: compose.base.yaml, service: image }
    profiles: [dask, dask-gpu]
    command: [dask, scheduler, --port, "8786", --no-dashboard]
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8786)).close()"]
      interval: 5s

  worker:
    extends: { file: compose.base.yaml, service: worker }
    profiles: [dask]
    depends_on:
      scheduler: { condition: service_healthy }
    # Workers are scaled by the core.
    environment:
      OMP_NUM_THREADS: "1"
    deploy:
      replicas: 2
