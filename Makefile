# Needs Python 3.11 or later, make and git. `make PYTHON=python3.13 test` picks an interpreter.
PYTHON ?= python3
VENV ?= .venv
REAL_AGENTS ?= .real-agents
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt
# Left to itself, xdist starts last the files with the fewest tests, and those take longest.
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

.PHONY: quickstart test test-slow test-all fuzz check benchmark services services-stop install-torch install-agents schema reference constraints

quickstart: $(VENV)/.installed  ## Learn, search and rebuild; FOLDER=path learns your own notes
	@$(BIN)/poimen quickstart $(if $(FOLDER),"$(FOLDER)")

test: $(VENV)/.installed-dev  ## Run the tests, but for those that are marked slow
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.installed-dev  ## Run those
	$(PYTEST) -m slow

test-all: $(VENV)/.installed-dev  ## Run every test
	$(PYTEST)

fuzz: $(VENV)/.installed-dev  ## Give the parsers more inputs, and see that their time is linear
	FUZZ_EXAMPLES=500 $(BIN)/pytest tests/fuzz
	$(BIN)/python -m benchmarks.parsers

check: $(VENV)/.installed-dev  ## Lint, format, types and import rules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.installed  ## Beside the peers, on DATA=folder; ONLY="warm ingest" picks measures
	$(if $(DATA),,$(error Name the folder of the data: make benchmark DATA=folder))
	$(if $(filter rerank,$(or $(ONLY),rerank)),$(MAKE) install-torch)
	$(BIN)/python -m benchmarks.peers "$(DATA)" $(addprefix --only ,$(ONLY))

services:  ## Start PostgreSQL and OpenSearch on loopback, or use the URLs in the environment
	@$(PYTHON) scripts/services.py start

services-stop:  ## Stop them; their data stays
	@$(PYTHON) scripts/services.py stop

install-torch: $(VENV)/.installed  ## Add the extra `torch`: other models, and --rerank
	$(BIN)/pip install --quiet -c constraints.txt torch sentence-transformers

install-agents:  ## Add the agents that tests/real_agents runs; REAL_AGENTS=folder says where
	scripts/install-agents.sh "$(REAL_AGENTS)"

schema: $(VENV)/.installed  ## Write the JSON Schema of workflow.yaml anew
	$(BIN)/python -c 'import json, msgspec, memory_pipeline.workflow.definition.schema as d; \
		print(json.dumps(msgspec.json.schema(d.Definition), indent=2))' > data/workflow.schema.json

reference: $(VENV)/.installed-dev  ## Write docs/reference/ from the code
	$(BIN)/python -m scripts.reference

constraints: $(BIN)/uv  ## Pin the newest versions that pyproject.toml allows
	echo torch==2.13.0 | $(BIN)/uv pip compile --quiet pyproject.toml -c - --all-extras --universal \
		--python-version 3.11 --no-header --no-annotate | grep -vE '^(nvidia-|cuda-|triton)' > constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Poimen needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable '.[dev,dask]'
	@touch $@
