# Every target sets up .venv first. EXTRAS=dev,examples leaves the GPU packages out.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin

HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
ifeq ($(HAS_GPU),yes)
EXTRAS ?= dev,examples,plot,gpu
else
EXTRAS ?= dev,examples,plot
endif
INSTALLED := $(VENV)/.installed-$(EXTRAS)

# PyCUDA's build finds the toolkit through nvcc on PATH.
export PATH := $(if $(CUDA_HOME),$(CUDA_HOME)/bin:$(PATH),$(PATH):/usr/local/cuda/bin)

NATIVE_SOURCES = $(shell find ptx pycutlass tests -name '*.cuh' -o -name '*.cu' -o -name '*.cpp' -o -name '*.h')

.PHONY: setup torch demo test lint format package-check

setup: $(INSTALLED)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(INSTALLED): pyproject.toml | $(BIN)/python
ifneq ($(findstring gpu,$(EXTRAS)),)
	@command -v nvcc >/dev/null || { echo "There is a GPU but no nvcc. Install the CUDA toolkit (13.0 or later), and put its bin folder on PATH or set CUDA_HOME." >&2; exit 1; }
	@echo "PyCUDA builds from source, which takes about two minutes the first time."
endif
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
	@touch $@

# PyTorch can be gigabytes, so only this installs it. Without it, the tests that need it are skipped.
torch: setup
	$(BIN)/python -m pip install --quiet --disable-pip-version-check '$(TORCH)'

demo: setup
	$(BIN)/pycutlass gemm --m 512 --n 512 --k 512 --dtype int8
	@echo
	$(BIN)/pycutlass gemm --m 100 --n 1536 --k 384 --transpose-b --scale-a random --scale-b random --bias random --activation gelu --out-dtype bfloat16

# Tests that measure time get the machine to themselves.
test: setup
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 -m 'not timing'
	$(BIN)/python -m pytest -m timing

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@echo "clang-format --dry-run --Werror"
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: setup
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(NATIVE_SOURCES)

package-check: setup
	.ci/check-package $(BIN)/python
