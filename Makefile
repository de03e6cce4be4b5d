# Every target sets up .venv first. EXTRAS=dev,examples leaves the GPU packages out.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
# They are pinned because the tests compare with what they do.
HUGGING_FACE ?= transformers==5.27.1 peft==0.22.0 accelerate==1.16.0 compressed-tensors==0.21.0
JAX ?= jax==0.10.2
BIN := $(VENV)/bin

# The newest CUDA that the driver runs, as 12 or 13; or nothing, if there is no GPU.
DRIVER_CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && { nvidia-smi | grep -q 'CUDA.*Version: 12' && echo 12 || echo 13; })
ifneq ($(DRIVER_CUDA),)
EXTRAS ?= dev,examples,plot,cu$(DRIVER_CUDA)
else
EXTRAS ?= dev,examples,plot
endif
INSTALLED := $(VENV)/.installed-$(EXTRAS)

# PyCUDA's build finds the toolkit through nvcc on PATH.
export PATH := $(if $(CUDA_HOME),$(CUDA_HOME)/bin:$(PATH),$(PATH):/usr/local/cuda/bin)

NATIVE_SOURCES = $(shell find ptx pycutlass tests -name '*.cuh' -o -name '*.cu' -o -name '*.cpp' -o -name '*.h')

.PHONY: setup torch demo test lint format package-check extras-check

setup: $(INSTALLED)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or later is needed; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -f $@; exit 1; }

$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS)]'
ifneq ($(and $(DRIVER_CUDA),$(findstring cu1,$(EXTRAS))),)
	@if command -v nvcc >/dev/null && command -v g++ >/dev/null; then \
	  echo "There is a CUDA toolkit, so PyCUDA is built too, which takes about two minutes."; \
	  $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$(EXTRAS),gpu]' || \
	    echo "PyCUDA did not build. Kernels will be compiled by NVRTC, which works as well."; \
	fi
endif
	@touch $@

# PyTorch can be gigabytes, so only this installs it, and JAX. Tests that lack them are skipped.
torch: setup
	$(BIN)/python -m pip install --quiet --disable-pip-version-check '$(TORCH)' $(HUGGING_FACE) '$(JAX)'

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

extras-check: setup
	.ci/check-extras $(BIN)/uv
