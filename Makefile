PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/installed
# One more process than two cores, because many tests wait for a timeout or a server.
JOBS ?= 3
# A file's tests stay in one process, where they share its fixtures.
PYTEST := $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder

.PHONY: install demo plugin test lint test-system test-all test-lowest build-horovod horovod lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/mapgen demo

# The zip that QGIS installs.
plugin:
	$(PYTHON) qgis_plugin/build.py dist/mapgen_qgis.zip

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST) --ignore tests/system

# docs/contributing.md lists the programs and the data that these need.
test-system: build-horovod
	$(PYTEST) tests/system

# Everything in one run. With -j2, Horovod builds during the lint.
test-all: lint build-horovod
	$(PYTEST) --durations 20

# The quick tests on the lowest versions that pyproject.toml allows, in an environment of their own. Needs uv.
test-lowest:
	uv pip compile --quiet --python-version 3.11 --resolution lowest-direct pyproject.toml -o build/lowest.txt --upgrade
	uv venv --quiet --clear --python 3.11 build/lowest
	uv pip install --quiet --python build/lowest --constraint build/lowest.txt --editable ".[dev]"
	uv run --no-project --python build/lowest pytest --ignore tests/system

# Optional. Needs CMake and a C++20 compiler.
build-horovod: install
	$(BIN)/python docker/build_horovod.py

horovod: build-horovod
	$(BIN)/pytest tests/system -k horovod

# Pins what is installed. To upgrade, upgrade in .venv first, and keep to releases with wheels for
# the platforms in docs/contributing.md: OpenCV 5.1 has none for macOS 14.
lock: install
	$(BIN)/python -m pip list --format freeze --exclude mapgen --exclude pip --exclude horovod > requirements.lock
