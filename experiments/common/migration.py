"""Bring what earlier releases saved up to the present format, as it is read.

No other module knows an old format. To change one, raise its number and add a step here.
"""

import contextlib
import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from .harness.manifest import fingerprint
from .harness.names import DYNAMIC, FACTORED, RIVALS
from .tables.cells import Numbers, usual_mark
from .tables.reader import Table, find_column, read_rows

Saved = dict[str, Any]
Rows = list[dict[str, str]]
Network = Callable[[list[np.ndarray]], np.ndarray]

# Both backbones of format 1 give 2048 features, and a class has a bias too.
_WEIGHTS_PER_CLASS = 2049
# What `film` was up to format 2.
_LATE_FILM = "film_after_activation"
# Up to format 3, `compare` had networks of its own, on other inputs. Their names get this ending.
_EARLIER = "_0.3"
_EARLIER_NETWORKS = (*RIVALS, *FACTORED)


def results(
    folder: Path, manifest: Saved, rows: Rows, ours: Saved, data: Any
) -> tuple[Saved, Rows]:
    """Return `experiment.json` and the rows of `results.csv` in format 4.

    `ours` is the running command's manifest. Where the folder recorded no flags it gets these, so
    that no flag is reported as changed. For `compare`, `data` is its `Problem`.
    """
    if manifest["format"] == 1:
        manifest, rows = _from_format_1(manifest, rows, ours["flags"])
    if manifest["format"] == 2 and manifest["command"] != "bench":
        rows = [{**row, "model": _LATE_FILM} if row["model"] == "film" else row for row in rows]
    if manifest["format"] == 2 and manifest["command"] == "geo100":
        # It listed the values to try. Each row has those that it used.
        lists = ("context_scales", "learning_rates", "logistic_context_scales", "inverse_penalties")
        options = {name: value for name, value in manifest["options"].items() if name not in lists}
        manifest = {**manifest, "options": options}
    if manifest["format"] < 4 and manifest["command"] == "compare":
        rows = [
            {**row, "model": row["model"] + _EARLIER * (row["model"] in _EARLIER_NETWORKS)}
            for row in rows
        ]
        options = {name: value for name, value in manifest["options"].items() if name != "schedule"}
        if options["data"] == _former_fingerprint(folder, data):
            options["data"] = ours["options"]["data"]
        manifest = {**manifest, "options": options}
    return {"history": [], **manifest, "format": 4}, rows


def model_kind(name: str) -> str:
    """Return the kind of a model in `results.csv`, without the ending that `results` adds."""
    return name.removesuffix(_EARLIER)


def network(predict: Network, path: Path, fitted: Any) -> Network:
    """Give a network of `compare` the present inputs and outputs.

    `fitted` is its `Preprocessing`, as loaded from `path`. Up to format 2 of that file, a network
    took `[x, context]` and returned logits.
    """
    if json.loads(path.read_text("utf-8"))["format"] >= 3:
        return predict

    def converted(inputs: list[np.ndarray]) -> np.ndarray:
        outputs = predict(_x_and_context(fitted, inputs))
        return softmax(outputs, 1) if fitted.classes else outputs

    return converted


def _x_and_context(fitted: Any, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Regroup the columns of `[numbers, ids]`, less the zeros that each starts with."""
    numbers, ids = (iter(array.T[1:].astype("float32")) for array in inputs)
    return [
        np.column_stack(
            [next(ids if f.embedded else numbers) for f in side for _ in range(f.width)]
        )
        for side in (fitted.x, fitted.context)
    ]


def _former_fingerprint(folder: Path, problem: Any) -> str | None:
    """Up to format 3, `compare` took the fingerprint of the inputs of the folder's own network."""
    with contextlib.suppress(OSError, KeyError, ValueError):
        saved = problem.preprocessing.load(folder / "preprocessing.json", problem.table)
        fitted = replace(saved, schema=problem.preprocessing.schema)
        return fingerprint(*_x_and_context(fitted, fitted.inputs(problem.table)), problem.y)
    return None


def surrogate_manifest(folder: Path, manifest: Saved, digest: Callable[[Path], str]) -> Saved:
    """Release 0.4.0 listed no files, kept the axes' names in `axes.txt`, and wrote with meshio."""
    if "files" in manifest:
        return manifest
    signs = dict.fromkeys(("model.surrogate", "errors.png", "next-runs.csv"), b"")
    signs |= {"report.md": b"# Surrogate\n", "mesh.vtu": b"meshio", "errors.vtu": b"meshio"}
    found = [folder / name for name in signs if (folder / name).is_file()]
    files = {path.name: digest(path) for path in found if signs[path.name] in path.read_bytes()}
    axes = folder / "axes.txt"
    names = axes.read_text("utf-8").splitlines() if axes.is_file() else []
    return {**manifest, "files": files, "axes": names}


def run_files(folder: Path, manifest: Saved) -> None:
    """Rename the files of the runs that `results` renames, so that no new run replaces one."""
    if manifest["format"] < 3:
        for path in folder.glob("runs/film-*.npz"):
            path.rename(path.with_name(path.name.replace("film", _LATE_FILM)))
    for name in _EARLIER_NETWORKS if manifest["format"] < 4 else ():
        for path in folder.glob(f"runs/{name}-*.npz"):
            path.rename(path.with_name(path.name.replace(name, name + _EARLIER)))


def _from_format_1(manifest: Saved, rows: Rows, flags: Mapping[str, Any]) -> tuple[Saved, Rows]:
    manifest = {"flags": flags, "columns": [], **copy.deepcopy(manifest), "format": 2}
    command, options = manifest["command"], manifest["options"]
    _add(options, validation=False, mixed_precision=False)
    recipes = []
    if command == "artificial":
        recipes = [options["training"]]
        _drop_if_off(options["training"], "raw_gate")
    elif command == "compare":
        recipes = [options]
    elif command == "covid":
        recipes = list(options["training"].values())
        for recipe in recipes:
            _add(recipe, few_biases=False, elu_lstm=False)
    elif command == "geo100":
        _drop_if_off(options, "paper_step")
        rows = list(map(_name_plain_network, rows))
    for recipe in recipes:
        _add(recipe["schedule"], weight_decay=0.0)
    return manifest, rows


def _add(saved: Saved, **defaults: object) -> None:
    saved.update({**defaults, **saved})


def _drop_if_off(saved: Saved, name: str) -> None:
    """Keep a retired setting that was on, so that new runs are not mixed with those."""
    if not saved.get(name):
        saved.pop(name, None)


def _name_plain_network(row: dict[str, str]) -> dict[str, str]:
    """With no hidden layer, 0.1.0 trained a plain `Dense` under a dynamic model's name."""
    shallow = row["model"] in DYNAMIC and float(row.get("hidden") or "nan") == 0
    plain = shallow and float(row.get("parameters") or "nan") % _WEIGHTS_PER_CLASS == 0
    return {**row, "model": f"plain_{row['model']}"} if plain else row


def preprocessing(saved: Saved, sources: Sequence[Table], encoding: str | None) -> Saved:
    """Return `preprocessing.json` in format 3.

    Format 1 has no schema, so it is taken from `sources`: the new rows, and any context table.
    """
    # Release 0.4.0 saved this key, which was always false.
    saved = {name: value for name, value in saved.items() if name != "by_role"}
    if saved["format"] != 1:
        return saved
    features = [*saved["x"], *saved["context"]]
    columns = list(dict.fromkeys(feature["column"] for feature in features))
    wanted = columns if len(sources) == 1 else saved["keys"]
    tables = [read_rows(source, wanted, encoding or "UTF-8") for source in sources]
    available = [name for table in tables for name in table]
    names = {find_column(name, available): name for name in columns}
    schema: dict[str, Saved] = {}
    for table in tables:
        separator = table.attrs["separator"]
        # All of a text file's columns show its usual mark. A frame's others may hold anything.
        found = {name: Numbers(table[name]) for name in table if separator or name in names}
        usual = usual_mark(found.values(), separator)
        for name in found.keys() & names.keys():
            feature = next(each for each in features if each["column"] == names[name])
            decimal = found[name].mark("", usual * bool(found[name].ambiguous.any()))
            schema.setdefault(names[name], _column(feature, found[name], decimal))
    return {**saved, "schema": schema, "missing": [], "encoding": "UTF-8"}


def _column(feature: Saved, numbers: Numbers, decimal: str) -> Saved:
    if feature["part"]:
        return {"kind": "date"}
    if feature["categories"]:
        # Labels that were all numbers were saved by value: 3.10 as 3.1.
        values = pd.to_numeric([*filter(None, feature["categories"])], errors="coerce")
        short = all(len(str(cell)) < 16 for cell in numbers.distinct)
        if not (np.isfinite(values).all() and short and decimal and not numbers.words.any()):
            return {"kind": "category"}
    return {"kind": "number", "decimal": decimal, "unit": max(numbers.units)}
