PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests start many processes, and without bytecode each would compile the package again.
PYTEST = PYTHONDONTWRITEBYTECODE= $(1)/bin/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

PYTHON_T ?= python3.14t
MINIMUMS := build/minimums
FREE_THREADED := build/free-threaded
TORCH := build/torch
MLIR := build/mlir
ARM := build/arm
WINDOWS := build/windows
TORCH_TESTS := tests/frontend/torch tests/public/dynamo
ARM_TESTS := tests/platforms/test_built_here.py tests/platforms/test_arm.py
SCHEDULES := gemm attention causal_attention convolution quantized_products integer_models windows \
  rows_and_columns long_reductions
# Where `make mlir-opt` puts that one program, apart from the rest of LLVM's.
export PATH := $(PATH):$(CURDIR)/$(MLIR)/tools

.PHONY: demo test slow test-minimums test-free-threaded test-torch test-wide test-arm \
  slow-arm test-windows lint bench mlir-opt

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(call PYTEST,$(VENV)) $(addprefix --ignore=,$(TORCH_TESTS))

slow: $(VENV)/installed-dev
	$(call PYTEST,$(VENV)) $(addprefix --ignore=,$(TORCH_TESTS)) -m slow

# The sample leaves out what needs the newest onnx's opsets, text syntax or node tests.
test-minimums: $(MINIMUMS)/installed
	$(call PYTEST,$(MINIMUMS)) -k "not runner_of_onnx" \
	  tests/frontend/onnx/test_onnx_files.py tests/frontend/onnx/test_onnx_corners.py \
	  tests/frontend/onnx/test_onnx_old_opsets.py tests/frontend/python/test_python_examples.py \
	  tests/lowering/llvm/test_fast_call.py \
	  tests/public/test_interface.py tests/public/test_onnx_backend.py \
	  tests/runtime/test_released_files.py tests/runtime/test_saved_models.py

# The allocator of that Python keeps pages that are free, so resident memory says little there.
test-free-threaded: $(FREE_THREADED)/installed $(VENV)/installed-dev
	$(call PYTEST,$(FREE_THREADED)) -k "not leave_nothing_behind" \
	  tests/lowering/llvm/test_fast_call.py tests/lowering/llvm/test_threads.py \
	  tests/runtime/test_externs.py tests/runtime/test_forks.py tests/runtime/test_released_files.py
	FREE_THREADED_PYTHON=$(FREE_THREADED)/bin/python $(call PYTEST,$(VENV)) \
	  tests/runtime/test_free_threading.py

# It has its own environment, since transformers holds tokenizers below the examples' version.
# Only here does the type checker see torch's types.
test-torch: $(TORCH)/installed $(VENV)/installed-dev
	$(call PYTEST,$(TORCH)) tests/public/llm $(TORCH_TESTS) \
	  "tests/test_docs.py::test_page_runs[pytorch.md]" "tests/test_docs.py::test_page_runs[README.md]"
	$(BIN)/pyright --pythonpath $(TORCH)/bin/python src/anyshape/frontend/torch src/anyshape/dynamo

test-wide: $(VENV)/installed-dev
	$(call PYTEST,$(VENV)) --schedule-for x86-64-v4+vnni -k "not gpu and not memory" \
	  $(addprefix tests/lowering/cpu/test_,$(addsuffix .py,$(SCHEDULES)))

test-arm: $(ARM)/installed
	$(call PYTEST,$(VENV)) -rPs --machine arm $(ARM_TESTS)

slow-arm: $(ARM)/installed
	$(call PYTEST,$(VENV)) -rPs --machine arm $(ARM_TESTS) -m slow

# One process, since the tests share the Python in which they install the wheel.
test-windows: $(WINDOWS)/installed
	$(BIN)/python -m pytest -rPs --machine windows -m "" \
	  tests/platforms/test_windows.py tests/platforms/test_built_here.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python
	PYTHONPATH=src $(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/table.py

mlir-opt: $(MLIR)/tools/mlir-opt

$(MLIR)/tools/mlir-opt:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(MLIR) --channel conda-forge mlir=21.1.8
	mkdir -p $(@D)
	ln -s ../bin/mlir-opt $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

$(MINIMUMS)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(MINIMUMS)
	$(PYTHON) .ci/dependencies.py --minimums > $(MINIMUMS)/constraints.txt
	$(MINIMUMS)/bin/pip install --quiet --constraint $(MINIMUMS)/constraints.txt --editable . \
	  onnxruntime pytest-xdist scipy
	touch $@

$(FREE_THREADED)/installed: pyproject.toml
	$(PYTHON_T) -m venv --clear $(FREE_THREADED)
	$(FREE_THREADED)/bin/pip install --quiet --editable . pytest-xdist
	touch $@

$(TORCH)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(TORCH)
	$(TORCH)/bin/pip install --quiet --editable ".[llm]" torch==2.13.0 transformers \
	  expecttest onnxruntime pytest-xdist
	touch $@

$(ARM)/installed: pyproject.toml .ci/install-arm | $(VENV)/installed-dev
	.ci/install-arm $(ARM) $(BIN)/python
	touch $@

$(WINDOWS)/installed: pyproject.toml .ci/install-windows | $(VENV)/installed-dev
	.ci/install-windows $(WINDOWS) $(BIN)/python
	touch $@
