PYTHON ?= python3
VENV ?= .venv
# Many tests wait for a time-out or a worker, so two cores are best filled by three processes.
JOBS ?= 3
BIN = $(VENV)/bin

.PHONY: demo test lint native

demo: $(VENV)/with-core
	-$(MAKE) native  # The demo runs without it too.
	$(BIN)/asyncreader demo

# Compiled first: where Python writes no bytecode, each worker would compile the package again.
# `.ci/versions` runs the long tests too.
test: $(VENV)/with-test native
	$(BIN)/python -m compileall -q asyncreader plugins
	$(BIN)/pytest -q -n $(JOBS) --dist loadfile --durations 10 -m "not long" \
		--ignore tests/conformance --ignore tests/gpu

lint: $(VENV)/with-test $(VENV)/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Does nothing unless a C file has changed. Without a compiler, `pip install -e .` builds it.
native:
	$(PYTHON) asyncreader/native/_build.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/with-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

# One stamp for each extra.
$(VENV)/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
