import pytest


@pytest.fixture
def without_xla(monkeypatch):
    """Compiling outlasts a tiny run. harness/test_training.py checks the compiled loop."""
    from dynamic_kernels_experiments.common.harness import loops

    loop = loops._tensorflow_loop
    monkeypatch.setattr(loops, "_tensorflow_loop", lambda model, jit_compile: loop(model, False))
