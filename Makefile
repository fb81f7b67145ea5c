PYTHON ?= python3
UV ?= uv
BIN := .venv/bin
INSTALLED := .venv/.installed

# The tests start Berth hundreds of times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install test format demo bench parity soak deploy lock

install: $(INSTALLED)

$(INSTALLED): requirements.lock pyproject.toml
	@test -x $(BIN)/pip || $(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Berth needs Python 3.11 or newer: run make PYTHON=/path/to/python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable '.[dev]'
	@touch $@

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 $(ARGS)

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

demo: install
	$(BIN)/berth demo $(ARGS)

bench parity soak: install
	$(BIN)/python -m tests.$@ $(ARGS)

# Writes deploy/berth.yaml from the chart, and the opt-in policy for the v1 API.
deploy: install
	$(BIN)/python -m tests.deployment.chart

# Keeps the pinned versions where it can. ARGS=--upgrade moves them on.
lock:
	$(UV) pip compile --quiet --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements.lock $(ARGS) pyproject.toml
