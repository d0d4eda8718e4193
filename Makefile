# Each target installs what it needs into .venv. The tests take the Python of .python-version,
# since pyiceberg and glum have no wheels for a later one.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-lowest lint bench

demo: $(VENV)/has-demo
	$(BIN)/python examples/flights.py

# Kernels are compiled once, where each worker would otherwise do it for itself.
test: $(VENV)/has-test
	$(BIN)/streamreg compile
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The same tests, in an environment held to the floors in pyproject.toml.
test-lowest: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --python $(BIN)/python --resolution lowest-direct \
		--no-deps $(addprefix --extra=,cluster delta plot s3 sklearn tables) --output-file $(VENV)/floors.txt --upgrade
	UV_CONSTRAINT=$(VENV)/floors.txt $(MAKE) test VENV=$(VENV)/lowest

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
