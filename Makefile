PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint kafka chaos benchmark

demo: .venv/installed
	@$(BIN)/streamdedup demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

kafka: .venv/installed-dev
	$(BIN)/python -m tests.support.broker

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos

benchmark: .venv/installed-benchmarks
	$(BIN)/python -m benchmarks $(CORPUS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@echo 'Compiling the kernels for this processor, once.'
	$(BIN)/python -m streamdedup.warmup
	@touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@
