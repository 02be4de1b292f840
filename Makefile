PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint envs/constraints.txt
DATA ?= data
VOCABULARY := .cache/tiktoken

.PHONY: demo leaderboard test test-fast test-hindsight lint install benchmark docs reference

demo: install  ## Ranks four layers on a bundled sample; needs no key
	$(BIN)/memtk run

leaderboard: install  ## The README's table; docs/measurements.md says what $(DATA) must hold
	$(BIN)/memtk run configs/leaderboard.toml --dataset-path "$(DATA)/locomo10.json" \
	  --set "facts_dir=$(DATA)/atommem_facts"
ifdef EXTRACTOR
	$(BIN)/memtk run configs/leaderboard.toml --dataset-path "$(DATA)/locomo10.json" \
	  --memory-type AtomMem --memory-type AtomMemPlus --set facts_dir= \
	  --set "extractor_model=local:$(EXTRACTOR)"
endif

test: $(VENV)/.dev $(VOCABULARY)
	$(BIN)/python -m pytest --numprocesses 2 --quiet

test-fast: $(VENV)/.dev $(VOCABULARY)
	$(BIN)/python -m pytest --numprocesses 2 --quiet -m "not slow"

test-hindsight: $(VENV)/.dev $(VOCABULARY)  ## Against the real server, which takes 1.2 GB
	MEMTK_TEST_HINDSIGHT=1 $(BIN)/python -m pytest --quiet tests/layers/test_hindsight.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.dev $(VOCABULARY)
	$(BIN)/python -m benchmarks

reference: $(VENV)/.dev  ## Renews the pages that are generated from the code
	$(BIN)/python tools/manual.py

docs: $(VENV)/.dev  ## Builds the manual into site/
	$(BIN)/python -m mkdocs build

install: $(VENV)/.local

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
	  "Python 3.11 or newer is needed: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.local: pyproject.toml envs/constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV). The first time takes a few minutes."
	$(PIP) --editable ".[ct2,pandas,plots,server]"
	@touch $@

$(VENV)/.dev: pyproject.toml envs/constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV). The first time takes a few minutes."
	$(PIP) --editable ".[ct2,plots,server,mcp,redact,mem0-graph,langmem,graphiti,cluster,train,parquet,xlsx,meteor,docs,dev]"
	@touch $@ $(VENV)/.local

$(VOCABULARY): | $(BIN)/python
	$(BIN)/python tests/support/fetch_vocabulary.py $@
