PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: suite study counts test test-oldest test-windows lint install

suite: install
	$(BIN)/pytest --energy --pyargs pytest_energy.suite $(ARGS)

PROFILE ?= study
study: install
	$(BIN)/pytest --pyargs pytest_energy.suite -m $(PROFILE) --energy-resume=$(PROFILE).journal \
		--energy-report=$(PROFILE).json --energy-report=$(PROFILE).html $(ARGS)

counts: install
	rm -f pytest_energy/suite/counts.json pytest_energy/suite/references.json
	PYTEST_ENERGY_RENEW_REFERENCES=1 $(BIN)/pytest --pyargs pytest_energy.suite -k 'not cuda'
	$(BIN)/pytest --pyargs pytest_energy.suite -k '(test_conv or test_linear or test_backprop) and not cuda' \
		--energy-save=pytest_energy/suite/counts.json

test: install
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

test-oldest:
	PYTHON=$(PYTHON) .ci/oldest $(VENV)-oldest $(ARGS)

test-windows:
	PYTHON=$(PYTHON) .ci/windows $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(PIP_ARGS) -r requirements-dev.txt -e ".[tensor,report]"
	touch $@
