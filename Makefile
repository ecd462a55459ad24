PYTHON ?= python3
BIN := .venv/bin
# Compiling every installed module takes minutes, so Python caches only those that it imports.
INSTALL := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Where to look for PyTorch's CPU build. PyPI's build for Linux brings gigabytes of CUDA.
PIP_FIND_LINKS ?= https://download.pytorch.org/whl/cpu/torch/

.PHONY: demo test test-quick gpu-check lint docs

demo: .venv/experiments.installed
	$(BIN)/dynamic-kernels artificial --quick --out results/demo

# Each part has a process of its own, which keeps the memory low. The longest come first.
PARTS := layers torch contract experiments docs training neurons adapter jax surrogate estimators
layers := tests/dynamic_kernels
docs := $(wildcard tests/test_*.py)
neurons := tests/contextual_neurons
estimators := tests/estimators
surrogate := tests/surrogate
# What a surrogate and an encoder do differently on each back end.
ANYWHERE := tests/dynamic_kernels/test_scale.py tests/surrogate/test_mathematics.py tests/surrogate/test_networks.py
# Tracing outlasts a small test, and PyTorch traces nothing. So it runs these folders whole,
torch := $(ANYWHERE) tests/contract tests/adapter tests/estimators/test_conformance.py \
	$(wildcard tests/experiments/test_bench*.py) tests/experiments/harness/test_training.py \
	tests/experiments/test_simulations.py
# and the other back ends repeat what depends on them.
contract := tests/contract --ignore=tests/contract/test_training.py --ignore=tests/contract/test_namesakes.py
training := tests/contract/test_training.py \
	-k "DynamicDense or not (accumulation or frozen or schedule or Sequential)"
adapter := tests/adapter -k "customers or computed_again or generated or backend"
experiments := tests/experiments -k "not test_bench or headline" \
	--ignore=tests/experiments/test_simulations.py
jax := $(ANYWHERE) tests/contract/test_derivatives.py tests/contract/test_saving.py tests/experiments/harness/test_training.py \
	-k "jaxs or DynamicDense or test_training.py or subclassed or milliseconds or soap or test_networks.py"

test: .venv/dev.installed
	$(MAKE) --jobs=2 --keep-going --output-sync --no-print-directory $(addprefix test-,$(PARTS))

test-jax test-torch: export KERAS_BACKEND = $(@:test-%=%)
$(addprefix test-,$(PARTS)): test-%: .venv/dev.installed
	$(BIN)/pytest --quiet $($*)

test-quick: .venv/dev.installed
	$(BIN)/pytest --quiet -n 2 -m "not slow"

gpu-check: .venv/gpu/installed
	.venv/gpu/bin/python tests/gpu_check.py $(FLAGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/dev.installed
	$(BIN)/mkdocs build --strict

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/dev.installed: .venv/torch.installed

.venv/torch.installed: setup.cfg | $(BIN)/pip
	$(INSTALL) --no-deps --retries 1 $(addprefix --find-links=,$(PIP_FIND_LINKS)) $(shell grep -o 'torch==.*' setup.cfg)
	touch $@

# It sees the packages of $(PYTHON), JAX or PyTorch among them, and adds all but TensorFlow.
SITES := -c "import site; print(*site.getsitepackages(), sep='\n')"
.venv/gpu/installed: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(PYTHON) $(SITES) > "$$($(@D)/bin/python $(SITES) | head -1)/outer.pth"
	sed -n '/^install_requires/,/^fast/p' $< | grep '^    [a-z]' | grep -v 'tensorflow\|keras-hub' > $(@D)/needs.txt
	$(@D)/bin/pip install --quiet --no-compile -r $(@D)/needs.txt hypothesis pytest pytest-xdist
	$(@D)/bin/pip install --quiet --no-deps --editable .
	touch $@

.venv/%.installed: setup.cfg setup.py | $(BIN)/pip
	$(INSTALL) --editable ".[$*]"
	touch $@
