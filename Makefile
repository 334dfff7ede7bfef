PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
ASSEMBLED := build/assembled
INTEROP := build/interop
# docs/guides/clients.md names these versions. Claude Code needs Node.js 22.
CLIENTS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 opencode-ai@1.19.5 \
	@github/copilot@1.0.102 @agentclientprotocol/claude-agent-acp@0.117.1 @agentclientprotocol/codex-acp@2.14.1 node@22

# Many container images set it, and each of pytest's workers would then compile every module in every run.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long test-seeds test-windows check format interop old-sqlite check-workflows bench clean

demo: $(VENV)/.runtime
	$(BIN)/agent-comm demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 4 --dist worksteal -m "not long" $(ARGS)

test-long: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m long $(ARGS)

test-seeds: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not long" tests/node/federation/test_simulation.py --seeds 200 $(ARGS)

# Windows' own Python under wine. docs/internals/development.md says what it needs.
test-windows: build/windows/installed
	VENV=$(VENV) tests/wine/rig test $(ARGS)

build/windows/installed: pyproject.toml tests/wine/rig tests/wine/bcryptprimitives.c | $(VENV)/.dev
	VENV=$(VENV) tests/wine/rig install

# mypy and import-linter cannot follow the package-dir mapping, so they read a copy laid out as it installs.
check: $(VENV)/.dev
	$(BIN)/ruff check --output-format concise .
	$(BIN)/ruff format --check .
	rm -rf $(ASSEMBLED) && mkdir -p $(ASSEMBLED)
	cp -Rp app $(ASSEMBLED)/agent_comm
	cp -Rp relay transports node crypto deploy $(ASSEMBLED)/agent_comm
	cp -Rp agent_comm_mcp examples pyproject.toml $(ASSEMBLED)
	cd $(ASSEMBLED) && $(BIN)/mypy --cache-dir ../mypy -p agent_comm -p agent_comm_mcp -p examples
	cd $(ASSEMBLED) && $(BIN)/lint-imports --no-cache --no-logo

format: $(VENV)/.dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Other people's clients, for the tests that are skipped without them. It needs npm.
interop: $(INTEROP)/installed

$(INTEROP)/installed: Makefile
	rm -rf $(INTEROP) && mkdir -p $(INTEROP)
	npm install --silent --no-audit --no-fund --prefix $(INTEROP) "@modelcontextprotocol/sdk@1" $(CLIENTS)
	$(PYTHON) -m venv $(INTEROP)/mcp1
	$(INTEROP)/mcp1/bin/python -m pip install --quiet "mcp>=1.20,<2"
	touch $@

# The oldest SQLite that we support, for the test that is skipped without it. It needs micromamba.
old-sqlite: build/old-sqlite/lib

build/old-sqlite/lib:
	micromamba create --quiet --yes --no-deps --prefix $(abspath build/old-sqlite) --channel conda-forge sqlite=3.34

check-workflows: build/actionlint/bin
	PATH="$(abspath $<):$$PATH" actionlint .github/workflows/*.yml

build/actionlint/bin:
	micromamba create --quiet --yes --prefix $(abspath build/actionlint) --channel conda-forge actionlint=1.7 shellcheck

bench: $(VENV)/.dev
	for script in bench/[a-z]*.py; do $(BIN)/python $$script || exit 1; done

clean:
	rm -rf $(VENV) build dist *.egg-info

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/.dev: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@ $(VENV)/.runtime
