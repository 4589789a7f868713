PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Another implementation of Sparkplug B. Without npm, the tests against it are skipped.
PEER = testbed/sparkplug_peer

.PHONY: demo test lint

demo: $(VENV)/.demo
	$(BIN)/softgauge-sim demo
	@echo "To put those commands on your PATH:  . $(BIN)/activate"

test: $(VENV)/.dev $(if $(shell command -v npm),$(PEER)/node_modules)
	$(BIN)/pytest -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(PEER)/node_modules: $(PEER)/package.json
	cd $(PEER) && npm install --loglevel=error --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV). This happens once, and takes a minute or two."
	$(BIN)/pip install --quiet --editable ".[trainer,sim]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[trainer,sim,sparkplug,dev]"
	touch $@
