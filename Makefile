PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: suite test lint install

suite: install
	$(BIN)/pytest --energy --pyargs pytest_energy.suite $(ARGS)

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt -e ".[tensor,report]"
	touch $@
