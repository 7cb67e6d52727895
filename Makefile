PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin

.PHONY: demo test plain-install eslint contract gpu-check

demo: .venv/installed
	$(BIN)/everlearn demo

test: .venv/installed-dev plain-install eslint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

plain-install:
	$(PYTHON) -m venv .venv-plain
	.venv-plain/bin/python -m pip install --quiet .
	.venv-plain/bin/python tests/plain_install.py

contract: .venv/installed-dev
	EVERLEARN_CONTRACT_SEEDS=5 $(BIN)/pytest -n auto --dist worksteal tests/methods/test_contract.py

gpu-check: .venv/installed-dev
	$(BIN)/python tests/devices/device_check.py $(DEVICE)

ifeq ($(shell command -v npm),)
eslint:
	@echo "Skipping Prettier, ESLint and TypeScript, which need Node.js."
else
eslint: node_modules/.package-lock.json
	npm run --silent check
endif

node_modules/.package-lock.json: package-lock.json
	npm ci --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.[research]'
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.[dev]'
	touch .venv/installed $@
