PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: study test test-slow lint bench bench-gpu

study: $(VENV)/installed
	$(BIN)/rrjax study $(ARGS)

test: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-slow: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 -m slow $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.run $(ARGS)

bench-gpu: $(VENV)/installed-cuda
	$(BIN)/python -m benchmarks.run gpu

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
