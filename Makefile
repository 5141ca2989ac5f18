PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test test-kernels test-floors lint docs generated install install-dev

demo: install
	$(BIN)/slsweep run sweeps/quickstart.toml --out results/quickstart.zarr
	$(BIN)/slsweep plot results/quickstart.zarr --variable eta --out results/quickstart.png

test: install-dev
	$(BIN)/python -m pytest --quiet --numprocesses 2 --dist loadfile

# The kernels' tests again: with every array index checked, and compiled for a processor that has only AVX2.
# numba's cache does not record the first setting, so that run keeps its own.
KERNEL_TESTS := $(BIN)/python -m pytest --quiet --numprocesses 2 --dist loadfile tests/kernels tests/chains tests/schemes
test-kernels: install-dev
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/build/bounds-checked $(KERNEL_TESTS)
	NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES= $(KERNEL_TESTS)

# The tests again, in an environment of their own, with the oldest version of each dependency that pyproject.toml allows.
# Those versions call what newer versions of their own dependencies deprecate, so such warnings are no errors here.
FLOORS := build/floors
test-floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/python -m pip install --quiet uv
	$(FLOORS)/bin/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct --only-binary :all: --editable '.[test]'
	$(FLOORS)/bin/python -m pytest --quiet --numprocesses 2 --dist loadfile -W ignore::DeprecationWarning

docs: install-dev
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --conf-dir docs . build/docs

generated: install
	$(BIN)/python -m slsweep.report.reference > docs/variables.md
	$(BIN)/python -m slsweep.report.citations > docs/bibliography.md
	$(BIN)/python -m slsweep.measure

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/installed
install-dev: $(VENV)/installed-dev

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "slsweep needs Python 3.11 or newer: set PYTHON=")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[test,lint,docs]'
	touch $@ $(VENV)/installed
