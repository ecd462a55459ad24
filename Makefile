PYTHON ?= python3
BIN := .venv/bin
# Compiling every installed module takes minutes, so Python caches only those that it imports.
INSTALL := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Where to look for PyTorch's CPU build. PyPI's build for Linux brings gigabytes of CUDA.
PIP_FIND_LINKS ?= https://download.pytorch.org/whl/cpu/torch/

.PHONY: demo test test-jax test-torch test-quick gpu-wheels gpu-check lint docs

demo: .venv/experiments.installed
	$(BIN)/dynamic-kernels artificial --quick --out results/demo

PYTEST := $(BIN)/pytest --quiet -n 2 --dist worksteal
PACKAGES := $(addprefix tests/,contract dynamic_kernels adapter surrogate estimators contextual_neurons)

test: .venv/dev.installed
	KERAS_BACKEND=tensorflow $(PYTEST)

# Nearly all of the time goes into compiling tiny operations, and these spare nearly half of it.
test-jax: export XLA_FLAGS := $(addprefix --xla_,backend_optimization_level=0 cpu_use_fusion_emitters=false cpu_parallel_codegen_split_count=1)
test-jax: .venv/dev.installed
	KERAS_BACKEND=jax $(PYTEST) $(PACKAGES) tests/experiments/harness

test-torch: .venv/dev.installed
	KERAS_BACKEND=torch $(PYTEST) $(PACKAGES) $(addprefix tests/experiments/,harness bench surrogate) "tests/test_docs.py::test_python_examples[docs/guides/layers.md]"

test-quick: .venv/dev.installed
	$(PYTEST) -m "not slow"

gpu-wheels: .venv/gpu-needs.txt
	$(PYTHON) -m pip download --quiet --only-binary :all: -r $< --dest "$(or $(WHEELS),wheels)"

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

# All that the GPU check needs, but for a back end.
.venv/gpu-needs.txt: setup.cfg
	mkdir -p $(@D)
	sed -n '/^install_requires/,/^fast/p' $< | grep '^    [a-z]' | grep -v 'tensorflow\|keras-hub\|dynamic-kernels' > $@
	printf '%s\n' hypothesis pytest pytest-xdist 'setuptools>=70.1' >> $@

# It sees the packages of $(PYTHON), a back end among them. With WHEELS it needs no network.
SITES := -c "import site; print(*site.getsitepackages(), sep='\n')"
GPU_INSTALL = .venv/gpu/bin/pip install --quiet --no-compile $(if $(WHEELS),--no-index --find-links "$(WHEELS)")
.venv/gpu/installed: .venv/gpu-needs.txt
	$(PYTHON) -m venv $(@D)
	$(PYTHON) $(SITES) > "$$($(@D)/bin/python $(SITES) | head -1)/outer.pth"
	$(GPU_INSTALL) -r $<
	$(GPU_INSTALL) --no-deps --editable .
	touch $@

.venv/%.installed: setup.cfg setup.py | $(BIN)/pip
	$(INSTALL) --editable ".[$*]"
	touch $@
