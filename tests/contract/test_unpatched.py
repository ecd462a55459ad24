"""Keras and the back ends stay as we found them."""

import ast
import functools
import re
import sys
import types

import keras
import pytest

import contextual_neurons as cn
import dynamic_kernels as dk
from dynamic_kernels._utils import keras_private
from dynamic_kernels.adapter import interception

from ..adapter.helpers import IDS, adapted, stack
from ..dynamic_kernels.helpers import assert_close, normal
from .cases import EAGER, ROOT, data_for, train, trained

OURS = tuple(str(ROOT / package.__name__) for package in (dk, cn))
X = normal(4, 5)


def is_ours(value, depth=3):
    if type(value) is types.FunctionType and value.__code__.co_filename.startswith(OURS):
        return True
    inner = {
        property: lambda: [value.fget, value.fset],
        functools.partial: lambda: [value.func, *value.args],
        types.MethodType: lambda: [value.__func__],
    }.get(type(value), list)
    return depth > 0 and any(is_ours(each, depth - 1) for each in inner())


def patches():
    """Where a module or class of Keras or a back end holds our code, also as a global hook."""
    found = set()
    for name, module in list(sys.modules.items()):
        if name.split(".")[0] in ("keras", "tensorflow", "jax", "torch"):
            members = list(getattr(module, "__dict__", {}).items())
            holders = [(key, vars(v)) for key, v in members if issubclass(type(v), type)]
            holders += [(key, v) for key, v in members if "hooks" in key and type(v) is not type]
            for key, holder in [(name, dict(members)), *holders]:
                if isinstance(holder, dict | types.MappingProxyType):
                    found |= {f"{key}.{k}" for k, value in holder.items() if is_ours(value)}
    return found


@pytest.mark.slow
def test_training_saving_and_loading_leave_no_patch(tmp_path):
    for name in ("Adapter-ids", "ContextualDense-budget", "DynamicDense", "Sequential"):
        model = trained(name, dk.SVDAdam(use_ema=True), **EAGER)[0]
        model.save(tmp_path / "model.keras")
        model.load_weights(tmp_path / "model.keras")
        dk.attach(loaded := keras.saving.load_model(tmp_path / "model.keras"))
        train(loaded, data_for(name, model))
    assert not patches()
    with interception.intercepted(None):
        assert "Variable.value" in patches()
    assert not patches()


def test_a_model_without_our_layers_runs_none_of_our_code():
    adapted(stack())([X, IDS])
    model, files = stack(), set()
    model.compile(keras.optimizers.Adam(use_ema=True), "mse", **EAGER)
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        model.fit(X, normal(4, 3), verbose=0)
        model.predict_on_batch(X)
    finally:
        sys.setprofile(None)
    assert any("keras" in file for file in files)
    assert not [file for file in files if file.startswith(OURS)]


def test_a_failure_while_an_adapter_wraps_operations_leaves_none_wrapped(monkeypatch):
    adapter = adapted(stack())
    expected = adapter([X, IDS])
    with monkeypatch.context() as context:
        context.delattr(keras.layers, "SpectralNormalization")  # among the last to be wrapped
        with pytest.raises(AttributeError):
            adapter([X, IDS])
    assert not patches()
    assert_close(adapter([X, IDS]), expected, 0)


def test_an_adapter_wraps_only_keras():
    with interception.intercepted(None):
        assert {name.split(".")[0] for name in patches()} <= {
            "keras",
            "Variable",
            "SpectralNormalization",
        }


def test_no_code_reads_the_call_stack():
    forbidden = r"_getframe|currentframe|f_back|f_locals|inspect\.(stack|trace)|extract_stack"
    for folder in ("dynamic_kernels", "contextual_neurons", "experiments"):
        for path in (ROOT / folder).rglob("*.py"):
            assert not re.search(forbidden, path.read_text("utf-8")), path


def test_a_model_around_an_adapter_keeps_its_methods():
    model = trained("Adapter-ids", **EAGER)[0]
    assert not [name for name, value in vars(model).items() if is_ours(value)]


def test_a_dropped_private_name_is_named():
    with pytest.raises(RuntimeError, match="needs `keras.src.backend:gone`"):
        keras_private.private("keras.src.backend:gone")


def imports(path):
    """Each module that the file imports, by its full name."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else ()
            yield from (".".join(filter(None, (*start, node.module, a.name))) for a in node.names)


def test_no_import_needs_a_private_name_or_a_mock():
    forbidden = ("keras.src", "jax._src", "tensorflow", "torch._", "unittest")
    for package in (dk, cn):
        for path in (ROOT / package.__name__).rglob("*.py"):
            assert not [name for name in imports(path) if name.startswith(forbidden)], path


def test_imports_run_one_way():
    order = ["_utils", "core", "orthogonal", "paper", "layers", "models", "convert", "adapter"]
    for place, folder in enumerate(order):
        below = tuple(f"dynamic_kernels.{name}" for name in order[: place + 1])
        for path in (ROOT / "dynamic_kernels" / folder).glob("*.py"):
            ours = [name for name in imports(path) if name.startswith("dynamic_kernels")]
            assert all(name.startswith(below) for name in ours), path
