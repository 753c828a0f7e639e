PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --dist loadgroup --no-loadscope-reorder

.PHONY: install install-dev install-all demo test test-slow test-all lint reference wheels bench clean

install: .venv/.installed
install-dev: .venv/.installed-dev
install-all: .venv/.installed-all

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	$(BIN)/python -m compileall -q gatecal assets pipelines
	touch $@

.venv/.installed-dev: .venv/.installed
	$(PIP) --editable '.[dev]'
	touch $@

.venv/.installed-all: .venv/.installed-dev
	$(PIP) torch==2.13.0
	$(PIP) --editable '.[sentence-transformers]'
	touch $@

demo: install
	$(BIN)/gatecal demo demo

# Each worker has one core, and the idle threads of its libraries would spin on the other's.
test test-slow: export OMP_NUM_THREADS = 1
test test-slow: export OPENBLAS_NUM_THREADS = 1

test: install-dev
	$(PYTEST) --numprocesses 2 -m "not slow"

# Many of these wait for a server or a daemon, so a third worker keeps both cores busy.
test-slow: install-all
	$(PYTEST) --numprocesses 3 -m slow

test-all: test test-slow

# mypy and import-linter skip the two folders that setuptools maps into the package, so they read a copy laid out as installed.
lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/installed && mkdir -p build/installed
	cp -R gatecal build/installed/ && cp -R assets pipelines build/installed/gatecal/
	cd build/installed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p gatecal
	cd build/installed && ../../$(BIN)/lint-imports ../../pyproject.toml --no-cache

reference: install
	$(BIN)/python -m docs.reference

# Each wheel is built in a fresh copy, since setuptools would pack whatever an earlier build left behind.
wheels:
	rm -rf build/wheels && mkdir -p build/wheels/full build/wheels/runtime
	cp -R pyproject.toml README.md LICENSE gatecal assets pipelines build/wheels/full/
	cp -R LICENSE gatecal build/wheels/runtime/ && cp packaging/gatecal-runtime.toml build/wheels/runtime/pyproject.toml
	$(PYTHON) -m pip wheel --quiet --no-deps --wheel-dir dist build/wheels/full build/wheels/runtime

# ONLY names sections, or `eight-bits` for all that compare the precisions. TEXTS is the size of `within`.
bench: install-all
	$(BIN)/python -m benchmarks.speed $(ONLY) $(if $(TEXTS),--texts $(TEXTS))

clean:
	rm -rf .venv build dist demo
