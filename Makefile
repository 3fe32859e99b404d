PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# The tests start Python hundreds of times, and without bytecode each start would compile every library again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-lab test-oldest lint dev lab lab-tools lab-pytorch bench generated dist bundle

demo: $(VENV)/.runtime
	@$(BIN)/kubectl-gpu_top report --demo

test: lint
	$(BIN)/python -m pytest -m "not (lab or build)" --numprocesses=4 --dist=worksteal $(PYTEST_ARGS)

test-lab: $(VENV)/.dev
	$(BIN)/python -m pytest -m "lab or build" --numprocesses=2 --dist=loadgroup $(PYTEST_ARGS)

test-oldest: $(VENV)/.dev
	GPU_TOP_LAB_KUBERNETES=1.24 $(BIN)/python -m pytest $(patsubst %,tests/e2e/test_%.py,top allocators reports)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

dev: $(VENV)/.dev

lab: $(VENV)/.dev
	$(BIN)/python -m tests.lab shell

lab-tools: $(VENV)/.dev
	$(BIN)/python -m tests.lab fetch

lab-pytorch: $(VENV)/.dev
	$(BIN)/python -m tests.pytorch.environment

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks

generated: $(VENV)/.dev
	$(BIN)/python -m grpc_tools.protoc --proto_path=gpu_probe/kubelet \
		--descriptor_set_out=gpu_probe/kubelet/podresources.binpb podresources.proto
	$(BIN)/python -m scripts.generate
	$(BIN)/python -m scripts.pictures

dist: $(VENV)/.dev
	$(BIN)/python -m scripts.dist $(DIST_ARGS)

bundle: $(VENV)/.dev
	$(BIN)/python -m scripts.bundle $(BUNDLE_ARGS)

# pip, not python, marks a usable environment: without Debian's python3-venv, only python gets there.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 10) or sys.exit("Python 3.10 or later is needed: set PYTHON.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: setup.cfg pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

# The simulated NVIDIA driver is written in C. ziglang is a C compiler that pip can install.
# Compiling every module would double the time, and few are ever imported.
$(VENV)/.dev: setup.cfg pyproject.toml | $(BIN)/pip
	$(INSTALL) --no-compile --editable '.[dev]' $(if $(shell command -v cc),,ziglang)
	@touch $@ $(VENV)/.runtime
