PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Another implementation of Sparkplug B. Without npm, the tests against it are skipped.
PEER = testbed/sparkplug_peer
OPC_UA = testbed/opc_ua_peer
HOME_ASSISTANT = .venv-home-assistant

.PHONY: demo dashboard test test-home-assistant test-opc-ua lint

demo: $(VENV)/.demo
	$(BIN)/softgauge-sim demo
	@echo "To put those commands on your PATH:  . $(BIN)/activate"

dashboard: $(VENV)/.demo
	$(BIN)/softgauge-sim demo --dashboard

test: $(VENV)/.dev $(if $(shell command -v npm),$(PEER)/node_modules)
	$(BIN)/pytest -n auto

# Needs Python 3.14 as well. Home Assistant would listen on every interface, so it gets only loopback.
test-home-assistant: $(VENV)/.dev $(HOME_ASSISTANT)/.done
	HOME_ASSISTANT_PYTHON=$(HOME_ASSISTANT)/bin/python unshare --map-root-user --net \
		sh -c 'ip link set lo up && $(BIN)/pytest -s tests/peers/home_assistant.py'

test-opc-ua: $(VENV)/.dev $(OPC_UA)/node_modules
	$(BIN)/pytest tests/peers/opc_ua.py

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(HOME_ASSISTANT)/.done: testbed/home_assistant_peer/requirements.txt
	python3.14 -m venv $(HOME_ASSISTANT)
	$(HOME_ASSISTANT)/bin/pip install --quiet -r $<
	touch $@

%/node_modules: %/package.json
	cd $* && npm install --loglevel=error --no-package-lock --ignore-scripts --no-audit --no-fund
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	@echo "Installing into $(VENV). This happens once, and takes a minute or two."
	$(BIN)/pip install --quiet --editable ".[trainer,sim,dashboard]"
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[trainer,sim,dashboard,sparkplug,metrics,cluster,dev]"
	touch $@
