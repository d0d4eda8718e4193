# Each target installs what it needs into .venv. It takes Python 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench

demo: $(VENV)/has-demo
	$(BIN)/python examples/flights.py

# The fit compiles the main kernels once, where each worker would otherwise do it for itself.
test: $(VENV)/has-test
	$(BIN)/python -c "import streamreg as sr; sr.ols('y ~ x + g', dict(y=[1, 3, 2, 5], x=[1, 2, 4, 3], g=list('aabb')))"
	$(BIN)/python -m pytest -n 2 $(ARGS)

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/has-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable ".[$*]"
	touch $@
