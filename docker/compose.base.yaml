# What the services extend. Paths are relative to this folder.
services:
  image:
    image: mapgen:cpu
    build:
      context: ..
      target: runtime
    # The image is built here. One of the same name in a registry is a stranger's.
    pull_policy: never
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  files:
    extends: image
    # Compose cannot know the user's id. The entry point reads it from the owner of /owner, hands over
    # the folders that Docker has just made, and gives up root before mapgen starts.
    user: "0:0"
    cap_add: [CHOWN, KILL, SETGID, SETUID]
    environment:
      MAPGEN_OWNER_FILE: /owner
    volumes:
      - ../data:/work/data
      - ../out:/work/out
      - ../compose.yaml:/owner:ro
    # Time to save a checkpoint, or to finish the requests in flight.
    stop_grace_period: 2m

  batch:
    extends: files
    command: [batch]
    environment:
      MAPGEN_RECIPE:
      # A container's own files go with it, and OSM that is downloaded anew would restart training.
      XDG_CACHE_HOME: /work/out/.cache
    healthcheck: { disable: true }
    shm_size: 1gb

  api:
    extends: files
    # No token is needed while the port is published on localhost alone. If one is set, it is enforced.
    command: [api, --host, 0.0.0.0, --port, "8000", --allow-unauthenticated]
    ports: ["127.0.0.1:${MAPGEN_PORT:-8000}:8000"]
    environment:
      MAPGEN_TOKEN:
      MAPGEN_TILE_TOKEN:
      MAPGEN_CORS_ORIGINS:
      MAPGEN_PUBLIC_URL:
      MAPGEN_MAX_UPLOAD_MB:
      MAPGEN_MAX_UPLOAD_MPX:
      MAPGEN_UPLOAD_IDLE_S:
      MAPGEN_UPLOAD_QUEUE:
      MAPGEN_TILE_QUEUE:
      MAPGEN_MIN_ZOOM:
      MAPGEN_IMAGERY_MIN_ZOOM:
      MAPGEN_MAX_TILE_FEATURES:
      MAPGEN_CACHE_MB:

  worker:
    extends: files
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard]
    # Dask would have glibc hand memory back at once, and the network would spend its time on page faults.
    environment:
      MALLOC_MMAP_THRESHOLD_: "33554432"
      MALLOC_TRIM_THRESHOLD_: "268435456"
    healthcheck: { disable: true }
