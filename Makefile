PYTHON ?= python3
BIN := .venv/bin
CHECKING_BOUNDS := NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR="$(CURDIR)/.cache/checked-kernels"

.PHONY: demo test test-bounds test-wheel test-oldest-kafka coverage lint kafka chaos benchmark

demo: .venv/installed
	@$(BIN)/streamdedup demo

# The tests start many processes. Under PYTHONDONTWRITEBYTECODE, each would compile the package's source again.
test: .venv/installed-dev
	$(BIN)/python -m compileall -q streamdedup
	$(BIN)/pytest --numprocesses 4

# Numba does not check indexes, so a kernel that reads past an array would otherwise go unnoticed.
test-bounds: .venv/installed-dev
	$(CHECKING_BOUNDS) $(BIN)/python -m streamdedup.warmup
	$(CHECKING_BOUNDS) $(BIN)/pytest --numprocesses 2 tests/text tests/methods tests/index tests/stories tests/engine

# The tests run on an editable install. This one has only what the wheel holds, and must need no compiler.
test-wheel: .venv/installed-dev
	$(BIN)/pytest tests/deploy/installed_wheel.py

coverage: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 --cov --cov-report term --cov-report html

test-oldest-kafka: .venv/installed-dev
	KAFKA_TEST_BROKER= KAFKA_TEST_VERSION=2.8.2 $(BIN)/pytest \
		tests/service/test_crashes.py tests/chaos/test_chaos.py tests/kafka/without_topic_ids.py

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
