PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/with-core
	$(BIN)/asyncreader demo

test: $(VENV)/with-test
	$(BIN)/pytest -q --ignore tests/conformance --ignore tests/gpu

lint: $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

# One stamp for each extra.
$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
