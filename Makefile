PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: bench demo test lint lowest properties tools

demo: $(VENV)/installed
	$(BIN)/hardwire learn CartPole-v1

# Many tests start a process, which would compile every module again where Python writes no bytecode.
test: $(VENV)/installed-dev tools
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -rs -n auto

# Each Hypothesis property, with 100 times the examples.
properties: $(VENV)/installed-dev tools
	$(BIN)/pytest -q -n auto -m hypothesis --hypothesis-profile thorough

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The lowest versions that pyproject.toml allows, on the tests that lean most on libraries.
LOWEST := $(VENV)/lowest
LOWEST_TESTS := tests/cli tests/report/test_html.py tests/verification/test_proofs.py \
	tests/sources/gymnasium/test_environment.py tests/rollout/test_long_runs.py \
	tests/sources/test_systems.py tests/tasks/test_table.py

lowest: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--compile-bytecode --editable '.[dev]'
	$(LOWEST)/bin/hardwire learn CartPole-v1 --out $(LOWEST)/cartpole
	$(LOWEST)/bin/pytest -q $(LOWEST_TESTS)

# It needs SWIG and GNU time, and takes over an hour.
# JOBS names some to measure again, as in: make bench JOBS="'table-*' process"
bench: $(VENV)/installed-bench tools
	$(BIN)/python -m benchmarks.suite $(JOBS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed

$(VENV)/installed-bench: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,bench]'
	touch $@

# The tests build and run every export. A test whose tool is missing says so and skips.
PACKAGES := gcc g++ gcc-avr avr-libc simavr gcc-arm-none-eabi qemu-system-arm arduino-core-avr \
	iverilog verilator yosys nextpnr-ice40 graphviz chromium
APT := apt-get install -y -qq --no-install-recommends

tools: $(VENV)/installed-dev
	@dpkg -s $(PACKAGES) >/dev/null 2>&1 \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && $(APT) $(PACKAGES) >/dev/null; } \
		|| echo "To run every test, install these Debian packages or their like: $(PACKAGES)"
	@PATH="$(BIN):$$PATH" command -v micropython >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && $(APT) micropython >/dev/null 2>&1; } \
		|| { micromamba create -y -q -p "$(abspath $(VENV))/conda" -c conda-forge micropython \
			&& ln -sf ../conda/bin/micropython $(BIN)/micropython; } \
		|| echo "To run every test, install micropython."
