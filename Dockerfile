# Targets: `runtime` (the default), `lite` and `horovod`. See docs/deployment.md.

# Any Debian image with Python 3.11 and its venv module.
ARG BASE_IMAGE=python:3.11-slim-bookworm


FROM ${BASE_IMAGE} AS wheel
ARG PIP_INDEX_URL
ARG PIP_CERT
WORKDIR /source
COPY pyproject.toml README.md ./
COPY lite lite
COPY mapgen mapgen
COPY models models
COPY pipelines pipelines
# The lists of dependencies are files of their own, so that a change of code does not install them again.
RUN python3 -m venv /builder \
    && /builder/bin/pip wheel --no-cache-dir --no-deps --wheel-dir /wheel . ./lite \
    && for folder in . lite; do \
        python3 -c "import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)['project']['dependencies'], sep='\n')" \
            < $folder/pyproject.toml > $folder/dependencies.txt; \
    done


FROM ${BASE_IMAGE} AS base
ARG PIP_INDEX_URL
ARG PIP_CERT
# rasterio's wheel links to the system's expat.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --no-create-home --home-dir /tmp mapgen \
    && install --directory --owner mapgen --group mapgen /work /work/data /work/out \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
COPY requirements.lock /opt/mapgen/
COPY --from=wheel /source/lite/dependencies.txt /opt/mapgen/
RUN pip install --no-cache-dir --constraint /opt/mapgen/requirements.lock --requirement /opt/mapgen/dependencies.txt
COPY docker/entrypoint.py /opt/mapgen/

# The image also runs under ids that /etc/passwd lacks, and torch asks for the user's name.
ENV HOME=/tmp USER=mapgen PYTHONUNBUFFERED=1
# Paths inside a container mean nothing to the QGIS outside it.
ENV MAPGEN_IMAGERY_PATHS=relative
WORKDIR /work
EXPOSE 8000
HEALTHCHECK --interval=30s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["python", "/opt/mapgen/entrypoint.py"]
CMD ["api", "--host", "0.0.0.0"]


FROM base AS lite
RUN --mount=type=bind,from=wheel,source=/wheel,target=/wheel \
    HOME=/root pip install --no-cache-dir --no-deps /wheel/mapgen_lite-*.whl
USER 1000:1000


FROM base AS runtime
ARG PIP_INDEX_URL
ARG PIP_CERT
# Empty takes torch from pip's own index, whose build for Linux has CUDA.
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
COPY --from=wheel /source/dependencies.txt /opt/mapgen/
RUN export HOME=/root \
    && pip install --no-cache-dir --constraint /opt/mapgen/requirements.lock --no-deps \
        ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} torch torchvision \
    && pip install --no-cache-dir --constraint /opt/mapgen/requirements.lock \
        --requirement /opt/mapgen/dependencies.txt
RUN --mount=type=bind,from=wheel,source=/wheel,target=/wheel \
    HOME=/root pip install --no-cache-dir --no-deps /wheel/mapgen-*.whl
USER 1000:1000


FROM runtime AS horovod
ARG PIP_INDEX_URL
ARG PIP_CERT
USER 0:0
COPY docker/build_horovod.py /opt/mapgen/
RUN apt-get update \
    && apt-get install --yes --no-install-recommends cmake g++ make openssh-client \
    && HOME=/root PIP_NO_CACHE_DIR=1 python /opt/mapgen/build_horovod.py \
    && apt-get purge --yes --auto-remove cmake g++ make \
    && rm -rf /var/lib/apt/lists/*
USER 1000:1000
HEALTHCHECK NONE
CMD ["horovodrun", "--check-build"]


FROM runtime
