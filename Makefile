PYTHON ?= python3
BIN := .venv/bin
RIG := .venv-rig/bin
HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
ONE_GPU := $(if $(HAS_GPU),CUDA_VISIBLE_DEVICES=$$(echo $${CUDA_VISIBLE_DEVICES-0} | cut -d$(shell echo ,) -f1))

# make train RECIPE=qwen3-8b/clpo ACCELERATE=fsdp2 GPUS=8 ARGS="--seed 1"
RECIPE ?= qwen3-8b/clpo
ACCELERATE ?= fsdp2
GPUS ?= $(if $(HAS_GPU),8,1)
DEMO_DIR ?= runs/demo-$(shell date +%Y%m%d-%H%M%S)
DEMO_DIR := $(DEMO_DIR)

.PHONY: install demo train lint test test-slow test-processes test-rig test-all test-gpu bench-learning bench-speed

# Most of what these libraries hold is never imported, and Python compiles the rest at its first use.
# It must be allowed to keep the result, or every process would compile torch again.
QUICK := --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

# On Linux, PyPI's torch brings gigabytes of CUDA. Take the CPU build: from pip's own sources if they have it.
CPU_TORCH := torch==2.13.0+cpu
define install_cpu_torch
	[ "$$(uname)" != Linux ] || $(1)/pip install $(QUICK) $(CPU_TORCH) 2>/dev/null \
		|| $(1)/pip install $(QUICK) $(CPU_TORCH) --index-url https://download.pytorch.org/whl/cpu
endef

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(if $(HAS_GPU),,$(call install_cpu_torch,$(BIN)))
	$(BIN)/pip install $(QUICK) --editable ".[dev,examples$(if $(HAS_GPU),$(shell echo ,vllm,qlora))]"
	$(BIN)/python -c "import clpo_trl._commands.train, math_verify"
	touch $@

# Only for their tests, since TRL imports each tracker that is installed at every start.
.venv/.trackers: .venv/.installed
	$(BIN)/pip install $(QUICK) --editable ".[trackers]"
	touch $@

.venv-rig/.installed: pyproject.toml tests/rig/install.sh
	$(PYTHON) -m venv .venv-rig
	$(call install_cpu_torch,$(RIG))
	$(RIG)/pip install $(QUICK) --editable ".[dev]"
	tests/rig/install.sh $(RIG)/python
	touch $@

# The demo's problems were written for it, so it need not download the benchmarks to look for them.
demo: install
	$(ONE_GPU) $(BIN)/clpo train --config demo/judged --drop_benchmark_overlap false --output_dir $(DEMO_DIR) $(ARGS)
	@$(BIN)/clpo report $(DEMO_DIR) --output $(DEMO_DIR)/report.html

train: install
ifeq ($(GPUS),1)
	$(ONE_GPU) $(BIN)/clpo train --config $(RECIPE) $(ARGS)
else
	$(if $(filter zero3,$(ACCELERATE)),$(BIN)/pip install --quiet --editable ".[deepspeed]")
	PATH="$(CURDIR)/$(BIN):$$PATH" exec clpo train --config $(RECIPE) --num_processes $(GPUS) \
		--accelerate_config $(ACCELERATE) $(ARGS)
endif

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

test-processes: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m "slow and not rig"

# The tests that need vLLM or DeepSpeed get an environment of their own, since vLLM pins an older transformers.
test-rig: .venv-rig/.installed
	OMP_NUM_THREADS=1 CLPO_TEST_ALL=1 $(RIG)/pytest -q -m rig

test-slow: test-rig test-processes

# A launch leaves a core idle for much of its time, so two suites run side by side.
test-all: .venv/.trackers
	$(MAKE) --jobs=2 --output-sync test-slow test

# It installs nothing, since the machine may have no network. It takes a PYTHON that you name, then .venv's, then python3.
GPU_PYTHON := $(or $(if $(filter file,$(origin PYTHON)),$(wildcard $(BIN)/python)),$(PYTHON))
test-gpu:
	@[ -n "$(HAS_GPU)$$CLPO_TEST_CPU_PROCESSES" ] || { echo "make test-gpu needs an NVIDIA GPU, and nvidia-smi finds none." \
		"CLPO_TEST_CPU_PROCESSES=1 runs it on the CPU."; exit 1; }
	@$(GPU_PYTHON) -c "import pytest, trl" || { echo "Run make install first, or name another Python in PYTHON."; exit 1; }
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(GPU_PYTHON) -m pytest -v -m gpu --tb=no -rN tests/gpu

bench-learning: install
	$(BIN)/python -m benchmarks.learning $(ARGS)

bench-speed: install .venv-rig/.installed
	$(BIN)/python -m benchmarks.speed $(ARGS)
