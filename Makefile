# Every target sets up what it needs. PYTHON=python3.13 chooses the interpreter, VENV=path the environment.
PYTHON ?= python3
VENV ?= .venv
# Extra arguments: make demo ARGS=--mine, make test ARGS="tests/sync -x"
ARGS ?=

BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
UV := "$(BIN)/uv" --quiet
INSTALL := $(UV) pip install --python "$(VENV)" --constraint requirements.txt

.PHONY: help demo test test-slow compiled lint pins setup setup-dev environment

help:
	@echo "make demo       watch the bridge work, with no token, Cursor or display"
	@echo "make test       run the tests"
	@echo "make test-slow  run those with desktops, browsers, real agents, packaging, rare paths and soak runs"
	@echo "make lint       check style, types and import layers"
	@echo "make setup      only install, to get $(BIN)/cursor-bridge"
	@echo "make pins       move requirements.txt to the newest versions that pyproject.toml allows"

demo: setup
	@"$(BIN)/cursor-bridge" demo $(ARGS)

# Many tests wait for a daemon, so more workers than cores pay off, though each takes seconds to collect the tests.
# Property tests run in both tiers: here with a tenth of their examples.
test: compiled
	"$(BIN)/python" -m pytest -n 6 --dist worksteal -m "not slow" --hypothesis-profile quick $(ARGS)

# Fewer workers, since each of these tests runs several processes.
test-slow: compiled
	"$(BIN)/python" -m pytest -n 4 --dist worksteal -m "slow or hypothesis" $(ARGS)

# In a new checkout, one process caches the bytecode, or every worker would compile it all at once.
# The real run reports any error.
unexport PYTHONDONTWRITEBYTECODE
compiled: setup-dev
	@test -d tests/__pycache__ || "$(BIN)/python" -m pytest --collect-only >/dev/null 2>&1 || true

lint: setup-dev
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

pins: environment
	$(UV) pip compile pyproject.toml --extra dev --extra mcp --extra voice --universal --python "$(VENV)" --python-version 3.11 --upgrade \
		--no-annotate --custom-compile-command "make pins" --output-file requirements.txt

# uv is quick to find that nothing is missing, so no stamp files are kept.
setup: environment
	@$(INSTALL) --editable .

setup-dev: environment
	@$(INSTALL) --editable ".[dev]"

environment:
	@"$(BIN)/uv" --version >/dev/null 2>&1 && "$(BIN)/python" -c "" 2>/dev/null || { \
		"$(PYTHON)" -c "import sys; sys.exit(sys.version_info < (3, 11))" 2>/dev/null || { \
			echo "cursor-bridge needs Python 3.11 or newer, but $(PYTHON) is $$("$(PYTHON)" -V 2>/dev/null || echo missing)." \
				"Install one and name it: make $(MAKECMDGOALS) PYTHON=python3.13" >&2; exit 1; }; \
		echo "Setting up $(VENV); only the first run needs this."; \
		"$(PYTHON)" -m venv "$(VENV)" && \
		"$(BIN)/python" -m pip install --quiet --disable-pip-version-check --constraint requirements.txt uv; }
ifeq ($(origin PYTHON),command line)
	@test "$$("$(BIN)/python" -V)" = "$$("$(PYTHON)" -V)" || { \
		echo "$(VENV) was made with $$("$(BIN)/python" -V), not $(PYTHON). Delete it, or name another with VENV=." >&2; exit 1; }
endif
