PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint faults bench services services-down

demo: .venv/.product
	@$(BIN)/habitus demo

test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: .venv/.dev
	$(BIN)/python -m tests.faults

bench: .venv/.dev
	$(BIN)/python -m benchmarks

services:
	@$(PYTHON) -m tools.services up

services-down:
	@$(PYTHON) -m tools.services down

.venv/.product: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Habitus needs Python 3.11 or later; name one with PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[train]'
	@touch $@

.venv/.dev: .venv/.product
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@
