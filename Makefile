PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin

.PHONY: demo test contract gpu-check

demo: .venv/installed
	$(BIN)/everlearn demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

contract: .venv/installed-dev
	EVERLEARN_CONTRACT_SEEDS=5 $(BIN)/pytest -n auto --dist worksteal tests/methods/test_contract.py

gpu-check: .venv/installed-dev
	$(BIN)/python tests/devices/device_check.py $(DEVICE)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.[dev]'
	touch .venv/installed $@
