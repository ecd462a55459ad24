"""The three actions, each a thin layer over `dk.Surrogate`."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dynamic_kernels as dk
from dynamic_kernels.surrogate.arrays import numbers
from dynamic_kernels.surrogate.faults import without_marks
from dynamic_kernels.surrogate.runs import LeftOutWarning
from dynamic_kernels.surrogate.surrogate import STEPS, Fitted

from ..common import provenance
from ..common.errors import InputError, naming, refusing
from ..common.harness.manifest import FORMAT
from ..common.reports import escape
from ..common.tables.cells import fold
from . import folder, meshes, report, results, tables
from .data import Runs, parameters_of
from .settings import MESH, MODEL, PREDICTED, Options

MOST_PREDICTIONS = 10_000


def fit(options: Options, runs: Runs) -> None:
    surrogate = dk.Surrogate(options.seed, steps=STEPS if options.steps is None else options.steps)
    # The report has those warnings as its notes.
    quiet = warnings.catch_warnings(action="ignore", category=LeftOutWarning)
    with naming(options.source), refusing(), quiet:
        tested = runs.test is not None and runs.test.any()
        whole = runs.parameters, runs.snapshots, runs.coordinates, runs.groups
        surrogate.fit(*(_part(runs, 0) if tested else whole), quantity_names=runs.quantities)
        if tested:
            runs.remarks.append(_test(surrogate, *_part(runs, 1)[:3]))
    about = {"units": runs.units, "remarks": runs.remarks}
    with folder.updating(options.out, _new_manifest(options) | about) as draft:
        surrogate.save(draft / MODEL)
        if runs.mesh is not None:
            meshes.write(draft / MESH, runs.mesh)
        page = report.save(draft, surrogate, runs.mesh, options.next, runs.remarks)
    page.show(options.out)


def _new_manifest(options: Options) -> dict[str, Any]:
    history = [provenance.record(options.arguments)]
    return {"format": FORMAT, "command": options.command, "options": {}, "history": history}


def _part(runs: Runs, tested: int) -> tuple[pd.DataFrame, np.ndarray, Any, np.ndarray | None]:
    rows = np.asarray(runs.test == tested)
    if runs.groups is not None and runs.groups.shape != rows.shape:
        raise InputError(f"groups must have a label for each of the {len(rows)} snapshots")
    points = runs.coordinates[rows] if np.ndim(runs.coordinates) == 3 else runs.coordinates
    groups = None if runs.groups is None else runs.groups[rows]
    return runs.parameters[rows], runs.snapshots[rows], points, groups


def _test(surrogate: dk.Surrogate, parameters: pd.DataFrame, true: np.ndarray, at: Any) -> str:
    with warnings.catch_warnings(action="ignore"):
        predicted = surrogate.predict(parameters, None if at is None else np.nan_to_num(at))
    gaps = (predicted - without_marks(numbers("snapshots", true))).reshape(-1, true.shape[-1])
    errors = ", ".join(f"{each:.3g}" for each in np.sqrt(np.nanmean(gaps**2, axis=0)))
    return f"The {len(true)} runs marked as test were not trained on. Their error is {errors}."


def _load(source: Path) -> tuple[dk.Surrogate, Path, Mapping[str, Any], meshes.Mesh | None]:
    """With its file, and the manifest and mesh that `fit` put beside it."""
    path = source / MODEL if source.is_dir() else source
    if not path.is_file():
        raise InputError(f"{path} is missing: name the folder that `surrogate fit` wrote")
    with refusing():
        surrogate = dk.Surrogate.load(path)
    about, ours = folder.manifest(path.parent), folder.own_files(path.parent, [path.name, MESH])
    # The two files may have been copied elsewhere without the manifest.
    has_mesh = MESH in ours if about else path.with_name(MESH).is_file()
    mesh = meshes.read(path.with_name(MESH)) if has_mesh and path.name == MODEL else None
    return surrogate, path, about if path.name in ours else {}, mesh


def report_again(options: Options) -> None:
    surrogate, path, about, mesh = _load(options.source)
    out = path.parent if path.name == MODEL else path.with_name(f"{path.stem}-report")
    with folder.updating(out, about or _new_manifest(options)) as draft:
        page = report.save(draft, surrogate, mesh, options.next, about.get("remarks", ()))
    page.show(out)


@contextlib.contextmanager
def _printing_warnings() -> Iterator[None]:
    with warnings.catch_warnings(record=True, action="always") as caught, refusing():
        yield
    for message in dict.fromkeys(str(each.message) for each in caught):
        print(escape.printable(f"Warning: {message}"), file=sys.stderr)


def predict(options: Options) -> None:
    if bool(options.table) == bool(options.at):
        raise InputError("give either a table of parameters or --at")
    surrogate, _, about, mesh = _load(options.source)
    fitted, names = surrogate._fitted, surrogate.quantity_names
    names += [f"deviation of {name}" for name in names]
    settings, units = _settings(options, fitted)
    _check_units(units, about, "parameters")
    if not fitted.has_coordinates and not options.mesh:
        with _printing_warnings():
            found = np.column_stack(surrogate.predict(settings, return_std=True))
        with folder.keeping_earlier(path := options.out / f"{PREDICTED}all.csv") as draft:
            results.write_table(draft, settings.assign(**dict(zip(names, found.T, strict=True))))
        return print(escape.printable(path))
    axes, points = list(options.coordinates or fitted.axis_names or about.get("axes", ())), None
    if options.mesh:
        points, units, mesh = results.read_points(options.mesh, options, axes)
        _check_units(units, about, "axes")
        points = _with_axes_of(fitted.axes.undo(fitted.blend.mesh.nodes), points)
    for label in settings.index:
        row = settings.loc[[label]]
        with _printing_warnings():
            at = _training_mesh(surrogate, row) if points is None else points
            found = np.hstack([a.reshape(len(at), -1) for a in surrogate.predict(row, at, True)])
        columns, setting = dict(zip(names, found.T, strict=True)), row.iloc[0].to_dict()
        path = options.out / f"{PREDICTED}{label}.{options.format}"
        with folder.keeping_earlier(path) as draft:
            results.write(draft, at, columns, mesh, axes, setting)
        print(escape.printable(path))


def _check_units(units: Mapping[str, str], about: Mapping[str, Any], kind: str) -> None:
    if "units" in about:
        tables.require_units(units, about["units"].get(kind, {}), "the training runs")
    elif given := [f"{name} in {unit}" for name, unit in units.items() if unit]:
        fault = f"Warning: the training runs' units are unknown. Did they have {', '.join(given)}?"
        print(escape.printable(fault), file=sys.stderr)


def _training_mesh(surrogate: dk.Surrogate, row: pd.DataFrame) -> np.ndarray:
    try:
        return surrogate.coordinates(row)[0]
    except ValueError as error:
        raise InputError(str(error).replace("`coordinates`", "--mesh")) from None


def _with_axes_of(nodes: np.ndarray, given: np.ndarray) -> np.ndarray:
    """VTK gives a plane's points a third coordinate, which a table may lack."""
    count = given.shape[1]
    if given[:, nodes.shape[1] :].any() or np.ptp(nodes[:, count:], axis=0).any():
        raise InputError(f"the points of --mesh have {count} axes, and the runs' {nodes.shape[1]}")
    return np.c_[given, nodes[[0] * len(given), count:]][:, : nodes.shape[1]]


def _settings(options: Options, fitted: Fitted) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row per prediction, under a label for its file, and the numbers' units."""
    names = fitted.parameter_names
    if options.table:
        table = tables.read(options.table, options, () if names[0] == "parameter 0" else names)
    else:
        table = pd.DataFrame([_parsed(text, names) for text in options.at], dtype=object)
        table.attrs["separator"] = ","
    with naming(options.table or "--at"):
        if len(table) > MOST_PREDICTIONS:
            raise InputError(f"it has {len(table):,} rows, and the limit is {MOST_PREDICTIONS:,}")
        if set(names) <= set(table):
            numeric = table[[name for name in names if name not in fitted.levels]]
            labels = {n: tables.labels_of(table[n], known) for n, known in fitted.levels.items()}
            settings = tables.numbers_of(numeric, options, "mend that cell").assign(**labels)[names]
            units = tables.units_of(numeric)
        elif all(re.fullmatch(r"[-+.,\d]+(e[-+]?\d+)?", fold(name)) for name in table):
            raise InputError("its first row must name the columns")
        else:
            settings, units = parameters_of(table, options)
    settings.index = [str(row).zfill(len(str(len(table)))) for row in range(1, len(table) + 1)]
    for name in table:
        files = [re.sub(r"[^\w.-]", "_", fold(cell))[:80] for cell in table[name]]
        if tables.is_counter(table[name]) and len(set(files)) == len(files) and all(files):
            settings.index = files
    return settings, units


def _parsed(text: str, names: list[str]) -> dict[str, str]:
    """`A=1,B=2`, or the values alone in the parameters' order."""
    parts = [part.rpartition("=") for part in text.split(",")]
    given = [fold(name) for name, _, _ in parts]
    wanted = {fold(name): name for name in names}
    if len(parts) != len(names) or (any(given) and set(given) != set(wanted)):
        raise InputError(f"--at needs a value for each of {', '.join(names)}, but has {text!r}")
    order = [wanted[name] for name in given] if any(given) else names
    return {name: value.strip() for name, (_, _, value) in zip(order, parts, strict=True)}
