import gc
import itertools
import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("MPLBACKEND", "Agg")
# Test models are tiny and the suite runs a process per core, so thread pools only get in the way.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Compiling outlasts running here.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# The tolerances are for float32, which a GPU would cut to ten bits. The GPU check also runs
# test_default_precision.py without this.
if not os.environ.get("KEEP_TF32"):
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
gc.set_threshold(200_000)
# Without it, Keras cuts float64 to 32 bits on JAX and PyTorch.
os.environ.setdefault("KERAS_X64_MODE", "explicit_x64")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


PASSES_PER_DOT = 40
passes = itertools.count(1)


def pytest_collection_modifyitems(config, items):
    """Leave out what is marked for another back end."""
    import keras

    backend, others = keras.backend.backend(), []
    for item in items[:]:
        if any(backend not in mark.args for mark in item.iter_markers("backend")):
            items.remove(item)
            others.append(item)
    config.hook.pytest_deselected(items=others)


def pytest_runtest_setup(item):
    import keras

    if item.get_closest_marker("cpu") and "cpu" not in keras.distribution.list_devices()[0]:
        pytest.skip("tests what is done only on a CPU")


def pytest_report_teststatus(report, config):
    if report.when == "call" and report.passed and config.get_verbosity() < 0:
        return "passed", "" if next(passes) % PASSES_PER_DOT else ".", "PASSED"


@pytest.fixture(scope="session", autouse=True)
def unoptimized_graphs():
    import keras

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})


@pytest.fixture
def wide_numbers():
    """On JAX, Keras' own setting still passes arrays and some gradients through 32 bits."""
    import keras

    if keras.backend.backend() != "jax":
        yield
        return
    import jax

    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the data sets in ../shared/data")
    return folder


@pytest.fixture(autouse=True)
def seeded_keras():
    import keras

    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")
    keras.config.set_floatx("float32")


@pytest.fixture(autouse=True)
def collected_once():
    """Free a test's garbage, and spare later collections a walk over all that has survived."""
    yield
    gc.collect()
    gc.freeze()
