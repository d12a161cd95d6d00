PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALLED := .venv/installed

.PHONY: install demo test lint test-system horovod lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/mapgen demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --ignore tests/system

# docs/contributing.md lists the programs and the data that these need.
test-system: install
	$(BIN)/python docker/build_horovod.py
	$(BIN)/pytest tests/system

# Optional. Needs CMake and a C++20 compiler.
horovod: install
	$(BIN)/python docker/build_horovod.py
	$(BIN)/pytest tests/system -k horovod

# Pins what is installed. To upgrade, upgrade in .venv first.
lock: install
	$(BIN)/python -m pip list --format freeze --exclude mapgen --exclude pip --exclude horovod > requirements.lock
