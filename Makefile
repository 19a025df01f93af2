PYTHON ?= python3
PORT ?= 8080
SEED ?= 1
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PEERS := benchmarks/.peers
MODEL_FILES := config.json,generation_config.json,tokenizer.json,tokenizer_config.json,special_tokens_map.json,model.safetensors

.PHONY: run test test-postgres test-install test-real test-frameworks test-workers crash-campaign fault-campaign soak lint docs screenshot bench bench-docs

run: .venv/.installed  ## Serve the quickstart route.
	@test -n "$$LLM_ENDPOINT" || echo "Answers come from the built-in simulator. Set LLM_ENDPOINT for a real model."
	@echo "Try: curl -d 'What is a camel?' http://127.0.0.1:$(PORT)/ask"
	@exec $(BIN)/cameleer run routes/quickstart --port $(PORT)

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto

test-install:  ## Installs from a wheel and from git, on each of PYTHONS (default: python3.11 python3.13).
	$(PYTHON) tests/install.py $(PYTHONS)

test-real: .venv/.installed-dev .real/.installed  ## Needs micromamba and curl; takes 1.3 GB.
	CAMELEER_REAL_SERVERS=.real $(BIN)/pytest -q tests/models/test_real_servers.py

test-workers: .venv/.installed-dev  ## Several workers, killed and frozen, on both databases.
	$(BIN)/pytest -q -m '' tests/workers

test-frameworks: .frameworks/.installed  ## openai-agents, pydantic-ai and LangChain, through the gateway.
	.frameworks/bin/pytest -q tests/gateway/test_frameworks.py

.frameworks/.installed: tests/gateway/frameworks.txt pyproject.toml
	$(PYTHON) -m venv .frameworks
	.frameworks/bin/python -m pip install --quiet --requirement $< --editable '.[aws]'
	@touch $@

test-postgres: .venv/.installed-dev  ## The agent, saga, server and budget tests, with their stores on PostgreSQL.
	$(BIN)/pytest -q -n auto -p tests.store.on_postgres tests/agent tests/engine/test_once.py tests/engine/test_saga_tool.py \
		tests/server/test_access.py tests/server/test_ledger.py tests/server/test_tools.py tests/server/test_mcp_server.py \
		tests/gateway/test_limits.py

crash-campaign: .venv/.installed-dev  ## 1,000 kills for each kind of tool.
	CAMELEER_KILLS=1000 $(BIN)/pytest -q -s tests/agent/test_crashes.py

fault-campaign: .venv/.installed-dev  ## Three nodes under load and faults, after a control that must fail.
	$(BIN)/python -m tests.faults.campaign unshared --seconds 10
	$(BIN)/python -m tests.faults.campaign postgresql --seed $(SEED)
	$(BIN)/python -m tests.faults.campaign sqlite --seed $(SEED)

soak: .venv/.installed-dev  ## 200,000 mixed requests, after a control that must be seen to leak.
	$(BIN)/python -m tests.faults.soak --requests 1000 --leak
	$(BIN)/python -m tests.faults.soak --seed $(SEED)

.real/.installed:
	micromamba create --quiet --yes --prefix ./.real/llama --channel conda-forge 'llama.cpp=*=cpu*'
	micromamba create --quiet --yes --prefix ./.real/ollama --channel conda-forge 'ollama=*=cpu*'
	curl --silent --show-error --fail --location --create-dirs --output '.real/model/#1' \
		'https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct/resolve/main/{$(MODEL_FILES)}'
	@touch $@

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/python docs/generate.py

screenshot: .venv/.installed-dev  ## Needs chromium, and takes ten minutes.
	$(BIN)/python -m docs.screenshot

bench: .venv/.installed-dev $(foreach name,libraries litellm ferro portkey http,$(PEERS)/$(name)/.installed)  ## Or ROWS=gateway.
	$(BIN)/python -m benchmarks $(ROWS)

bench-docs: .venv/.installed-dev  ## Write the latest results into the docs.
	$(BIN)/python -m benchmarks --publish

# uv, because pip cannot override a package's pins.
$(PEERS)/%/.installed: benchmarks/peers/%.txt benchmarks/peers/overrides.txt | $(BIN)/python
	test -x $(PEERS)/uv/bin/uv || $(PIP) --target $(PEERS)/uv uv==0.14.0
	$(PEERS)/uv/bin/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(PEERS)/uv/bin/uv pip install --quiet --compile-bytecode --python $(@D) --requirement $< --overrides $(word 2,$^)
	@touch $@

$(PEERS)/portkey/.installed: benchmarks/peers/portkey.txt
	if command -v npm >/dev/null; then \
		npm install --prefix $(@D) --loglevel error --ignore-scripts --no-audit --no-fund $$(cat $<) && touch $@; \
	else echo "Portkey is skipped: it needs Node.js and npm."; fi

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.installed
