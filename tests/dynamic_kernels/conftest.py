import keras
import numpy as np
import pytest
from keras import ops


@pytest.fixture
def tf32(monkeypatch):
    """Round the float32 operands of `@` to ten bits, as NVIDIA's GPUs do by default."""
    products, kind = [], type(ops.ones(1))
    exact = kind.__matmul__

    def rounded(x):
        x = ops.cast(x, "float32")
        coarse = x * (2**13 + 1)  # Veltkamp's splitting
        return x + ops.stop_gradient(coarse - (coarse - x) - x)

    def matmul(a, b):
        products.append(a.shape)
        return exact(rounded(a), rounded(b))

    assert ops.convert_to_numpy(rounded(ops.array(np.float32(1 + 2**-12)))) == 1
    monkeypatch.setattr(kind, "__matmul__", matmul)
    if keras.backend.backend() == "jax":
        import jax

        with jax.disable_jit():  # a loop's body would otherwise not see these arrays
            yield
    else:
        yield
    assert products
