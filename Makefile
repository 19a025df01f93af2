PYTHON ?= python3
PORT ?= 8080
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test lint bench

run: .venv/.installed  ## Serve the quickstart route.
	@test -n "$$LLM_ENDPOINT" || echo "Answers come from the built-in simulator. Set LLM_ENDPOINT for a real model."
	@echo "Try: curl -d 'What is a camel?' http://127.0.0.1:$(PORT)/ask"
	@exec $(BIN)/cameleer run routes/quickstart --port $(PORT)

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev  ## Time model calls beside the official SDKs.
	$(BIN)/python -m benchmarks.calls

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.installed
