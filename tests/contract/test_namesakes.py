"""Every public layer against the Keras layer that it is named after."""

import inspect
import json
import re

import keras
import numpy as np
import pytest
from keras import constraints, initializers, regularizers

import contextual_neurons as cn
import dynamic_kernels as dk

from ..dynamic_kernels.helpers import assert_close, normal, transposes_plainly_only

PUBLIC = [getattr(package, name) for package in (dk, cn) for name in package.__all__]
WITHOUT_NAMESAKE = (dk.Adapter, dk.ContextEncoder, dk.DynamicMLP, dk.FiLM, dk.Sequential)
NAMESAKES = {
    kind: getattr(keras.layers, re.sub("^(Dynamic|Contextual|SVD)", "", kind.__name__))
    for kind in PUBLIC
    if isinstance(kind, type) and issubclass(kind, keras.Layer) and kind not in WITHOUT_NAMESAKE
}
every_pair = pytest.mark.parametrize(
    "ours, theirs", NAMESAKES.items(), ids=[kind.__name__ for kind in NAMESAKES]
)

# Parts of a stock layer that hold, or loop over, a whole kernel.
ABSENT = {"inner_loop", "query_dense", "key_dense", "value_dense", "output_dense"}
LORA = {"lora_rank", "lora_alpha", "quantization_config"}
WHOLE_KERNEL = {
    f"{kernel}_{what}"
    for kernel in ("kernel", "recurrent", "depthwise", "pointwise")
    for what in ("initializer", "constraint")
}
REFUSED = LORA | {"use_cudnn", "weights"}
REFUSED |= {"sliding_window", "use_gate"}


def forms_of(module, instance, name, function):
    return [name, instance, module.serialize(instance), function]


FLAGS = [np.True_, np.False_, 0, 1]
WHOLE = [np.int64(2), np.uint8(2)]
# Each argument takes the values of the first pattern that its name matches.
VALUES = {
    "^(kernel_size|strides|dilation_rate)$": lambda axes: [
        np.int32(2),
        [2] * axes,
        (np.int64(2),) * axes,
        np.full(axes, 2),
        np.full(axes, 2.0),
        range(1, 1 + axes),
    ],
    "^output_padding$": [None],
    "^output_shape$": [np.int64(2), [2, 3], (np.int64(2),), ()],
    "^padding$": ["same", "SAME", "causal", np.str_("valid")],
    "^data_format$": ["channels_first", "CHANNELS_LAST"],
    "^merge_mode$": [None, np.str_("sum")],
    "^groups$": [np.int64(1), 2],
    "^attention_axes$": [1, [1], -2],
    "^(lora_rank|lora_alpha|quantization_config|sliding_window|weights)$": [None, 2],
    "^(units|filters|depth_multiplier|num_heads|key_dim|value_dim|seed|implementation)$": WHOLE,
    "^use_cudnn$": ["auto", False, *FLAGS],
    "dropout$": [0, np.float32(0.25)],
    "activation$": [None, "relu", keras.ops.tanh, keras.layers.ReLU(name="relu")],
    "initializer$": forms_of(initializers, initializers.Constant(2), "ones", initializers.Ones),
    "regularizer$": forms_of(regularizers, regularizers.L1(0.5), "l2", regularizers.L2),
    "constraint$": forms_of(constraints, constraints.MaxNorm(3), "non_neg", constraints.NonNeg),
    "^(use_|return_)|^(unit_forget_bias|go_backwards|stateful|unroll|reset_after)$": FLAGS,
    "^(zero_output_for_mask|trainable)$": FLAGS,
    "^flash_attention$": [np.False_, 0],  # TensorFlow has none
    "^(layer|backward_layer)$": [],
}


def axes_of(kind):
    return int(re.search(r"(\d)D|$", kind.__name__)[1] or 1)


def make(kind, **options):
    name = kind.__name__
    if name == "Bidirectional":
        return kind((dk.DynamicGRU if kind in NAMESAKES else keras.layers.GRU)(3), **options)
    needed = {"units": 4}
    if "Depthwise" in name:
        needed = {"kernel_size": 2}
    elif "Conv" in name:
        needed = {"filters": 4, "kernel_size": 2}
    elif "Attention" in name:
        needed = {"num_heads": 1, "key_dim": 3}
    return kind(**{**needed, **options})


def run(layer):
    """The outputs for one input, with a context where the layer takes one."""
    name = type(layer).__name__
    x, c = normal(2, *[4] * axes_of(type(layer)), 4), normal(2, 2)
    if "Transpose" in name and transposes_plainly_only():
        unusual = layer.data_format == "channels_first" or max(layer.dilation_rate) > 1
        x, c = (keras.KerasTensor(each.shape) if unusual else each for each in (x, c))
    if isinstance(layer, keras.layers.MultiHeadAttention):
        return layer(x, x, training=True)
    steered = name.startswith("Dynamic") or isinstance(layer, dk.Bidirectional)
    if isinstance(layer, dk.DynamicMultiHeadAttention):
        return layer(x, x, context=c, training=True)
    return layer([x, c] if steered else x, training=True)


def shapes(outputs):
    return [tuple(y.shape) for y in keras.tree.flatten(outputs)]


def saved_config(layer):
    return json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))


def positional(function):
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p.default for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD}


def keyword_only(kind):
    parameters = inspect.signature(kind.__init__).parameters.values()
    return [p.name for p in parameters if p.kind == p.KEYWORD_ONLY]


def refused_by(kind):
    if kind in (dk.DynamicLSTM, dk.DynamicGRU):
        return REFUSED
    return REFUSED | (WHOLE_KERNEL if kind.__module__.startswith("dynamic_kernels") else {"groups"})


@every_pair
def test_the_arguments_come_in_the_same_order_with_the_same_defaults(ours, theirs):
    expected = positional(theirs.__init__)
    if ours.__module__.startswith("dynamic_kernels"):
        expected.update(dict.fromkeys(expected.keys() & WHOLE_KERNEL))
    expected.update(
        {name: 1 for name, default in expected.items() if default in ((1, 1), (1, 1, 1))}
    )
    assert list(positional(ours.__init__).items()) == list(expected.items())


@every_pair
def test_each_public_method_is_there_and_takes_the_same_arguments(ours, theirs):
    layer = make(ours)
    run(layer)
    public = {name for name in dir(theirs) if not name.startswith("_")} - ABSENT - refused_by(ours)
    assert [name for name in public if name not in dir(layer)] == []
    public -= {"enable_lora"}  # refused, whatever its arguments
    own = [name for name in public if getattr(theirs, name) != getattr(keras.Layer, name, None)]
    for name in filter(lambda name: inspect.isroutine(getattr(theirs, name)), own):
        found, wanted = (positional(getattr(kind, name)) for kind in (ours, theirs))
        if "sequences" in wanted:  # ours is the pair `[x, c]`
            wanted = {{"sequences": "inputs"}.get(key, key): wanted[key] for key in wanted}
        if "sequences_shape" in wanted or "_" in wanted:
            wanted = dict.fromkeys(found, inspect.Parameter.empty)
            assert len(wanted) == (3 if name == "compute_mask" else 2)
        assert [key for key in found if key in wanted] == list(wanted), name
        for key, default in found.items():
            if key not in wanted:
                assert default is not inspect.Parameter.empty, (name, key)
            elif key != "training":
                assert default == wanted[key], (name, key)


@every_pair
def test_the_output_shape_follows_from_the_input_shapes(ours, theirs):
    shape = (None, *[5] * axes_of(ours), 4)
    given = [shape] * (2 if ours is dk.DynamicMultiHeadAttention else 1)
    expected = make(theirs).compute_output_shape(*given)
    if len(given) == 1 and ours.__name__.startswith(("Dynamic", "Bidirectional")):
        given = [[shape, (None, 2)]]
    assert make(ours).compute_output_shape(*given) == tuple(expected)


def values_for(name, kind):
    values = next(values for pattern, values in VALUES.items() if re.search(pattern, name))
    return values(axes_of(kind)) if callable(values) else values


def takes(kind, options):
    try:
        saved_config(make(kind, **options))
    except (TypeError, ValueError):
        return False
    return True


def accepted_by(theirs):
    names = [*list(positional(theirs.__init__))[1:], "trainable"]
    if issubclass(theirs, keras.layers.RNN):
        names += ["implementation", "zero_output_for_mask"]
    if "Conv" in theirs.__name__:
        names += ["lora_rank", "lora_alpha"]
    trials = [(name, value) for name in names for value in values_for(name, theirs)]
    return [(name, value) for name, value in trials if takes(theirs, {name: value})]


def is_off(name, value):
    return value is None or np.isscalar(value) and value in ("auto", int(name == "groups"))


@pytest.mark.slow
@every_pair
def test_what_the_namesake_accepts_is_kept_or_refused_by_name(ours, theirs):
    # Running a layer is slow, so each run tries one value of as many arguments as go together.
    runs = []
    for name, value in accepted_by(theirs):
        if name in refused_by(ours) and not is_off(name, value):
            with pytest.raises(ValueError, match=name):
                make(ours, **{name: value})
            continue
        fitting = (o for o in runs if name not in o and takes(theirs, {**o, name: value}))
        if (options := next(fitting, None)) is None:
            runs.append(options := {})
        options[name] = value
    assert runs
    for options in runs:
        layer, stock = make(ours, **options), make(theirs, **options)
        assert shapes(run(layer)) == shapes(run(stock)), options
        saved = saved_config(layer)
        found, wanted = plain(saved["config"]), plain(saved_config(stock)["config"])
        for name in options.keys() & wanted.keys() - refused_by(ours):
            assert (found[name] or None) == (wanted[name] or None), (name, options[name])
        assert keras.saving.deserialize_keras_object(saved).built


def plain(config):
    """Without the marks that tell a tuple from a list, or one object from an equal one."""
    if not isinstance(config, dict):
        return config
    if config.get("class_name") == "__tuple__":
        return config["config"]["value"]
    return {key: plain(value) for key, value in config.items() if key != "shared_object_id"}


OUR_VALUES = {
    "rank": np.int64(3),
    "rank_factor": np.float32(0.5),
    "mode": np.str_("multiplicative"),
    "residual": np.True_,
    "dynamic_bias": np.False_,
    "orthogonal": np.False_,
    "update": "weighted",
    "context_regularizer": regularizers.L1(0.5),
    "context_only": np.True_,
    "zero_output_for_mask": True,
}


@pytest.mark.parametrize("kind", [k for k in NAMESAKES if "rank" in keyword_only(k)])
def test_each_argument_of_our_own_reaches_the_config(kind):
    for name in set(keyword_only(kind)) - {"step_size", "nu"}:
        config = saved_config(make(kind, **{name: OUR_VALUES[name]}))["config"]
        assert plain(config[name]) == plain(keras.saving.serialize_keras_object(OUR_VALUES[name]))


@pytest.mark.parametrize("kind", [k for k, v in NAMESAKES.items() if hasattr(v, "enable_lora")])
def test_lora_is_refused_by_name(kind):
    layer = make(kind)
    run(layer)
    with pytest.raises(ValueError, match="(?i)lora"):
        layer.enable_lora(2)


@pytest.mark.parametrize("kind", [k for k, v in NAMESAKES.items() if hasattr(v, "convolution_op")])
def test_convolution_op_is_the_namesakes(kind):
    axes, options = axes_of(kind), {"strides": 2, "padding": "same"}
    x, kernel = normal(2, *[5] * axes, 3), normal(*[2] * axes, 3, 4)
    expected = make(NAMESAKES[kind], **options).convolution_op(x, kernel)
    assert_close(make(kind, **options).convolution_op(x, kernel), expected)


@pytest.mark.parametrize("kind", [kind for kind in NAMESAKES if kind is not dk.Bidirectional])
def test_quantization_is_refused_by_name(kind):
    layer = make(kind)
    run(layer)
    with pytest.raises(ValueError, match=f"{kind.__name__} does not support.*quantization"):
        layer.quantize("int8")


def test_a_models_quantization_passes_over_our_layers():
    x, c = keras.Input((4,)), keras.Input((2,))
    stack = [dk.DynamicDense(4), cn.ContextualDense(4), keras.layers.Dense(2)]
    model = keras.Model([x, c], stack[2](stack[1](stack[0]([x, c]))))
    with pytest.warns(UserWarning, match="2 layer"):
        model.quantize("int8", verbose=False)
    assert [layer.quantization_mode for layer in stack] == [None, None, "int8"]
