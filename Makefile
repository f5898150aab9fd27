PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt
# Compiling every module would double the install's time. Those that are used compile once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint schemas simulate soak takeover bench clean

demo: .venv/installed
	$(BIN)/covary demo $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: .venv/installed-dev
	$(BIN)/python -m tests.references

simulate: .venv/installed-dev
	$(BIN)/python -m tests.pipeline.simulation 10000

soak: .venv/installed-dev
	$(BIN)/python -m tests.pipeline.soak $(ARGS)

takeover: .venv/installed-dev
	$(BIN)/python -m tests.pipeline.takeover $(ARGS)

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Covary needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) -e .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) -e '.[$*]'
	@touch $@
