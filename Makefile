PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test coverage check docs test-harnesses test-recordings test-local-model test-proxy test-cluster test-published test-installed test-sandbox bench census

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

demo: $(READY)
	@$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/pytest -q -n auto

coverage: $(READY)
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q -n auto $(ARGS)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --conf-dir docs . .scratch/site

# Each of these runs one folder of tests/live, whose fixtures say what they need.
test-harnesses test-recordings test-local-model test-proxy test-cluster test-published test-installed test-sandbox: $(READY)
	$(BIN)/pytest -q $(WORKERS) tests/live/$(subst -,_,$(@:test-%=%))
test-harnesses: WORKERS = -n 2 --dist worksteal

test-windows: $(READY)
	VENV=$(VENV) tests/live/windows/run $(ARGS)

bench: $(READY)
	$(BIN)/python -m bench $(ARGS)

census: $(READY)
	$(BIN)/python -m bench.census $(ARGS)
