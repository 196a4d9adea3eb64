PYTHON ?= python$(shell cat .python-version)
CORES ?= all
BIN := .venv/bin
SUITABLE := -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null

.PHONY: run study test test-gpu test-slurm install lint benchmark

run: install
	@$(BIN)/rotsig run --cores $(CORES) --configfile presets/demo.yaml

study: install
	@$(BIN)/python -m study.runs $(CORES)
	@$(BIN)/snakemake --snakefile study/Snakefile --cores 1 --forceall --quiet all
	@echo docs/findings.md

test: .venv/dev-installed
	$(BIN)/pytest --numprocesses auto --dist loadfile --no-loadscope-reorder

# SYSTEM_PYTHON=python3 installs nothing, for a container that has rotsig's dependencies.
test-gpu: $(if $(SYSTEM_PYTHON),,.venv/dev-installed)
	$(or $(SYSTEM_PYTHON),$(BIN)/python) -m benchmarks.gpu $(OPTIONS)

test-slurm: .venv/dev-installed
	tests/cluster/with_slurm.sh $(BIN)/pytest tests/cluster

install: .venv/installed

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile rules study/Snakefile

benchmark: .venv/dev-installed
	$(BIN)/python -m benchmarks --quick

.venv/installed: pyproject.toml envs/constraints.txt
	@test -x $(BIN)/pip && $(BIN)/python $(SUITABLE) || \
	  { $(PYTHON) $(SUITABLE) && $(PYTHON) -m venv --clear .venv; } || \
	  { echo "rotsig needs Python 3.14. Install it, or name it: make PYTHON=/path/to/python"; exit 1; }
	$(BIN)/python -m pip install --constraint envs/constraints.txt --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/python -m pip install --constraint envs/constraints.txt --editable '.[dev]'
	touch $@
