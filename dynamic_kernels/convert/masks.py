"""Keeping masks as they were across a conversion.

Our recurrent layers hand their input's mask on. In some versions of Keras the stock ones do not.
"""

import keras
from keras import layers, ops

from .._utils.aliases import Args, Kwargs, Nested
from .walking import Values, graph_of, paths, replay


def makes_a_mask(layer: keras.Layer) -> bool:
    """Whether this layer, or one inside it, creates a mask."""
    return any(
        isinstance(x, layers.Masking) or getattr(x, "mask_zero", False) for x in paths(layer)
    )


def refuse_misplaced_masks(graph: keras.Model, inputs_masked: bool = False) -> None:
    """Refuse a nested model whose masks Keras would give to the wrong inputs.

    Keras matches a dict to a list of inputs by name, but hands out the masks in sorted order. A
    converted copy would not repeat that mistake, so its outputs would differ.
    """
    if not (inputs_masked or makes_a_mask(graph)):
        return
    # The tensors that may carry a mask, by id.
    masked = {id(x): x for x in graph.inputs if inputs_masked}

    def visit(operation: keras.Operation, args: Args, kwargs: Kwargs) -> Values:
        gets_mask = any(id(x) in masked for x in keras.tree.flatten((args, kwargs)))
        inner = graph_of(operation) if isinstance(operation, keras.Model) else None
        if inner is not None:
            given, names = args[0] if args else kwargs["inputs"], [x.name for x in inner.inputs]
            by_name = isinstance(given, dict) and not isinstance(inner.input, dict)
            if gets_mask and by_name and sorted(given) != names:
                raise ValueError(
                    f"Call '{operation.name}' on a list in the order {names}. Called on a dict, "
                    "Keras gives its masks to the wrong inputs."
                )
            refuse_misplaced_masks(inner, gets_mask)
        outputs = operation(*args, **kwargs)
        if isinstance(operation, keras.Layer):
            passes = gets_mask and (inner is not None or operation.supports_masking)
            if passes or makes_a_mask(operation):
                masked.update({id(y): y for y in keras.tree.flatten(outputs)})
        return outputs

    replay(graph, graph.inputs, visit)


def without_mask(outputs: Nested[keras.KerasTensor]) -> Nested[keras.KerasTensor]:
    """Drop each sequence's mask, by a plain operation that leaves the values as they are."""
    return keras.tree.map_structure(lambda y: y * 1 if len(y.shape) == 3 else y, outputs)


def mask_of(x: keras.KerasTensor) -> keras.KerasTensor:
    """Compute the mask that x will carry at run time, using only stock layers."""
    zeros = layers.Dense(1, use_bias=False, kernel_initializer="zeros", trainable=False)(x)
    # `Multiply` reads a masked step as 1.
    return ops.equal(layers.Multiply()([zeros, zeros + 1])[:, :, 0], 0)


def with_mask(
    outputs: Nested[keras.KerasTensor], mask: keras.KerasTensor
) -> Nested[keras.KerasTensor]:
    """Attach this mask to each sequence, and leave the values as they are."""

    def attached(y: keras.KerasTensor) -> keras.KerasTensor:
        if len(y.shape) != 3:
            return y
        # With mean 0 and variance 1, this is the only stock identity layer that takes a mask.
        identity = layers.BatchNormalization(epsilon=0, center=False, scale=False, trainable=False)
        return identity(y, mask=mask)

    return keras.tree.map_structure(attached, outputs)
