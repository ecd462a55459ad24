"""Every public layer's docstring has an example and accounts for each constructor argument."""

import inspect
import re

import keras
import pytest

import contextual_neurons as cn
import dynamic_kernels as dk

PUBLIC = [getattr(package, name) for package in (dk, cn) for name in package.__all__]
LAYERS = {k.__name__: k for k in PUBLIC if isinstance(k, type) and issubclass(k, keras.Layer)}
every_layer = pytest.mark.parametrize("name", LAYERS)


def arguments_of(kind):
    _, *parameters = inspect.signature(kind.__init__).parameters.values()
    return {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def classes_named_in(text):
    stock = re.findall(r"`keras\.(layers\.)?([A-Z]\w+)`", text)
    ours = re.findall(r"`(?:dk\.|cn\.)?(\w+)`", text)
    kinds = {getattr(keras.layers if is_layer else keras, name) for is_layer, name in stock}
    return kinds | {LAYERS[name] for name in ours if name in LAYERS}


def unexplained(kind):
    """The arguments with no entry, no mention in backticks, and no named class that takes them."""
    text = kind.__doc__.split("Examples:")[0]
    explained = {*re.findall(r"^ +(\w+): ", text, re.M), *re.findall(r"`(\w+)[`=]", text)}
    for other in classes_named_in(text) - {kind}:
        explained |= arguments_of(other)
    return arguments_of(kind) - explained


@every_layer
def test_the_docstring_has_an_example(name):
    assert ">>>" in LAYERS[name].__doc__


@every_layer
def test_each_argument_is_explained_or_belongs_to_a_named_class(name):
    assert unexplained(LAYERS[name]) == set()


def test_an_unexplained_argument_is_found():
    class Sparse(dk.DynamicDense):
        """Takes the arguments of `keras.layers.Dense`, and a `width`."""

        def __init__(self, units, width, density, **kwargs): ...

    assert unexplained(Sparse) == {"density"}


def test_a_valid_convolution_takes_a_context_row_per_output_step():
    layer, x = dk.DynamicConv1D(4, 5), keras.Input((20, 3))
    assert layer([x, keras.Input((16, 2))]).shape == (None, 16, 4)
    with pytest.raises(ValueError, match="one per position"):
        layer([x, keras.Input((20, 2))])
