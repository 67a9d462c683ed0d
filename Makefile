PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda
BIN := $(VENV)/bin
BUILT_FROM := pyproject.toml CMakeLists.txt $(wildcard native/*)

.PHONY: study test test-thorough test-slow lint docs bench bench-gpu

study: $(VENV)/installed
	$(BIN)/rrjax study $(ARGS)

test: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

test-thorough: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m "thorough and not slow" $(ARGS)

test-slow: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 -m slow $(ARGS)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed-docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks.run $(ARGS)

bench-gpu: $(VENV)/installed-$(CUDA)
	$(BIN)/python -m benchmarks.run gpu

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
