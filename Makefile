PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format bench dist

test: lint
	$(BIN)/pytest -q -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: .venv/installed
	$(BIN)/python benchmarks

dist: .venv/installed
	rm -rf dist
	$(BIN)/python -m build

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: .demo/venv/installed
	.demo/venv/bin/python scripts/demo.py

.demo/venv/installed: pyproject.toml
	$(PYTHON) -m venv .demo/venv
	.demo/venv/bin/pip install --quiet --editable .
	touch $@
