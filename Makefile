PYTHON ?= python3
VENV ?= .venv
PEERS := .venv-peers
BIN := $(VENV)/bin
PACKAGES := checkpointers cli compiler core evaluation models nodes runtime server storage tools

.PHONY: demo console test test-3.13 lint bench crash-test chaos-test clean

demo: $(VENV)/.installed
	@$(BIN)/python flows/refund/demo.py

console: $(VENV)/.installed
	@$(BIN)/python flows/refund/demo.py console

# Compiled first, since the tests start hundreds of processes, and PYTHONDONTWRITEBYTECODE may be set.
test: $(VENV)/.installed
	$(BIN)/python -m compileall -q api $(PACKAGES)
	$(BIN)/pytest -n 3 --dist worksteal -ra

test-3.13:
	$(MAKE) test PYTHON=python3.13 VENV=.venv-3.13

# Type checkers cannot follow package-dir, so mypy gets links in the shape of the installed package.
lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf .typecheck && mkdir -p .typecheck/handrail
	for path in api/__init__.py api/py.typed $(PACKAGES); do ln -s ../../$$path .typecheck/handrail/; done
	cd .typecheck && ../$(BIN)/mypy --config-file ../pyproject.toml --cache-dir ../.mypy_cache -p handrail

bench: $(VENV)/.installed $(PEERS)/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[bench]'
	for name in compare growth processes streaming_clients; do $(BIN)/python benchmarks/$$name.py || exit; done

$(PEERS)/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

crash-test: $(VENV)/.installed
	HANDRAIL_FULL_CRASH_TEST=1 $(BIN)/pytest -n 2 -rP tests/test_crashes.py

chaos-test: $(VENV)/.installed
	HANDRAIL_FULL_CHAOS_TEST=1 $(BIN)/pytest -rP tests/runtime/test_workers.py -k chaos

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Handrail needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Setting up $(VENV); this takes a minute or two, once."
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[server,studio,workers,tracing,test,lint]'
	@touch $@

clean:
	rm -rf $(VENV) $(PEERS) .typecheck .mypy_cache build *.egg-info
