PYTHON ?= python3
BIN := .venv/bin
# Compiling every installed module takes minutes, so Python caches only those that it imports.
INSTALL := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Where to look for PyTorch's CPU build. PyPI's build for Linux brings gigabytes of CUDA.
PIP_FIND_LINKS ?= https://download.pytorch.org/whl/cpu/torch/

.PHONY: demo test test-jax test-torch test-quick gpu-check lint docs

demo: .venv/experiments.installed
	$(BIN)/dynamic-kernels artificial --quick --out results/demo

PYTEST := $(BIN)/pytest --quiet -n 2 --dist worksteal
PACKAGES := $(addprefix tests/,contract dynamic_kernels adapter surrogate estimators contextual_neurons)

test: .venv/dev.installed
	KERAS_BACKEND=tensorflow $(PYTEST)

test-jax: .venv/dev.installed
	KERAS_BACKEND=jax $(PYTEST) $(PACKAGES) tests/experiments/harness

test-torch: .venv/dev.installed
	KERAS_BACKEND=torch $(PYTEST) $(PACKAGES) tests/experiments/harness tests/experiments/bench

test-quick: .venv/dev.installed
	$(PYTEST) -m "not slow"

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
