"""The three actions, each a thin layer over `dk.Surrogate`."""

import json
import re
import sys
import warnings
from pathlib import Path

import meshio
import numpy as np
import pandas as pd

import dynamic_kernels as dk
from dynamic_kernels.surrogate.runs import numbers, without_marks
from dynamic_kernels.surrogate.surrogate import STEPS

from ..common import provenance
from ..common.errors import InputError, naming, refusing
from ..common.files import replacing
from ..common.harness.manifest import FORMAT
from ..common.reports import escape
from ..common.tables.cells import fold
from ..common.tables.reader import read_table
from . import report, results
from .data import Runs, parameters_of
from .results import is_counter, numbers_of
from .settings import AXES, MESH, MODEL, PREDICTED, Options

MOST_PREDICTIONS = 10_000


def fit(options: Options, runs: Runs) -> None:
    if provenance.saved(options.out).get("command", options.command) != options.command:
        raise InputError(f"{options.out} holds another command's results: choose another --out")
    steps = STEPS if options.steps is None else options.steps
    surrogate, remarks = dk.Surrogate(options.seed, steps=steps), []
    with naming(options.source), refusing():
        tested = runs.test is not None and runs.test.any()
        surrogate.fit(*(_part(runs, 0) if tested else runs[:4]), quantity_names=runs.quantities)
        if tested:
            remarks.append(_test(surrogate, *_part(runs, 1)[:3]))
    with replacing(options.out / MODEL) as partial:
        surrogate.save(partial)
    with replacing(options.out / provenance.MANIFEST) as partial:
        manifest = {"format": FORMAT, "command": options.command, "options": {}}
        history = [provenance.record(options.arguments)]
        partial.write_text(json.dumps(manifest | {"history": history}, indent=2), "utf-8")
    for name in (MESH, AXES):
        (options.out / name).unlink(missing_ok=True)
    if runs.axes:
        (options.out / AXES).write_text("\n".join(runs.axes), "utf-8")
    if runs.mesh is not None:
        with replacing(options.out / MESH) as partial:
            results.save_mesh(partial, runs.mesh)
    report.write(options.out, surrogate, runs.mesh, options.next, remarks)


def _part(
    runs: Runs, tested: int
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, np.ndarray | None]:
    rows = np.asarray(runs.test == tested)
    if runs.groups is not None and runs.groups.shape != rows.shape:
        raise InputError(f"groups must have a label for each of the {len(rows)} snapshots")
    points = runs.coordinates[rows] if runs.coordinates.ndim == 3 else runs.coordinates
    groups = None if runs.groups is None else runs.groups[rows]
    return runs.parameters[rows], runs.snapshots[rows], points, groups


def _test(
    surrogate: dk.Surrogate, parameters: pd.DataFrame, true: np.ndarray, at: np.ndarray
) -> str:
    with warnings.catch_warnings(action="ignore"):
        gaps = surrogate.predict(parameters, np.nan_to_num(at)) - without_marks(
            numbers("snapshots", true)
        )
    errors = ", ".join(f"{each:.3g}" for each in np.sqrt(np.nanmean(gaps**2, axis=(0, 1))))
    return f"The {len(true)} runs marked as test were not trained on. Their error is {errors}."


def _load(source: Path) -> tuple[dk.Surrogate, meshio.Mesh | None, Path]:
    path = source / MODEL if source.is_dir() else source
    if not path.is_file():
        raise InputError(f"{path} is missing: name the folder that `surrogate fit` wrote")
    with refusing():
        surrogate = dk.Surrogate.load(path)
    mesh = path.with_name(MESH)
    has_mesh = path.name == MODEL and mesh.exists()
    return surrogate, results.read_mesh(mesh) if has_mesh else None, path


def report_again(options: Options) -> None:
    surrogate, mesh, path = _load(options.source)
    folder = path.parent if path.name == MODEL else path.with_name(f"{path.stem}-report")
    report.write(folder, surrogate, mesh, options.next)


def predict(options: Options) -> None:
    if bool(options.table) == bool(options.at):
        raise InputError("give either a table of parameters or --at")
    surrogate, mesh, model = _load(options.source)
    axes, saved = list(options.coordinates), model.with_name(AXES)
    if not axes and model.name == MODEL and saved.exists():
        axes = saved.read_text("utf-8").splitlines()
    settings, points = _settings(options, surrogate.parameter_names), None
    if options.mesh:
        points, mesh = results.read_points(options.mesh, options, axes)
        points = _with_axes_of(surrogate.report(0).coordinates, points)
    for label in settings.index:
        row, names = settings.loc[[label]], surrogate.quantity_names
        with warnings.catch_warnings(record=True, action="always") as caught, refusing():
            at = _training_mesh(surrogate, row) if points is None else points
            values, deviations = (a.reshape(len(at), -1) for a in surrogate.predict(row, at, True))
        for message in dict.fromkeys(str(each.message) for each in caught):
            print(escape.printable(f"Warning: {message}"), file=sys.stderr)
        columns = dict(zip(names, values.T, strict=True))
        columns |= {f"deviation of {n}": each for n, each in zip(names, deviations.T, strict=True)}
        path = options.out / f"{PREDICTED}{label}.{options.format}"
        results.write(path, at, columns, mesh, axes)
        print(escape.printable(path))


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


def _settings(options: Options, names: list[str]) -> pd.DataFrame:
    """A row per prediction, under a label for its file."""
    unnamed = names[0] == "parameter 0"
    if options.table:
        table = read_table(
            options.table, columns=() if unnamed else names, encoding=options.encoding
        )
    else:
        table = pd.DataFrame([_parsed(text, names) for text in options.at], dtype=object)
        table.attrs["separator"] = ","
    with naming(options.table or "--at"):
        if len(table) > MOST_PREDICTIONS:
            raise InputError(f"it has {len(table):,} rows, and the limit is {MOST_PREDICTIONS:,}")
        if set(names) <= set(table):
            settings = numbers_of(table[names], options, "mend that cell")
        elif all(re.fullmatch(r"[-+.,\d]+(e[-+]?\d+)?", fold(name)) for name in table):
            raise InputError("its first row must name the columns")
        else:
            settings = parameters_of(table, options)
    settings.index = [str(row).zfill(len(str(len(table)))) for row in range(1, len(table) + 1)]
    for name in table:
        labels = [re.sub(r"[^\w.-]", "_", fold(cell))[:80] for cell in table[name]]
        if is_counter(table[name]) and len(set(labels)) == len(labels) and all(labels):
            settings.index = labels
    return settings


def _parsed(text: str, names: list[str]) -> dict[str, str]:
    """`A=1,B=2`, or the values alone in the parameters' order."""
    parts = [part.rpartition("=") for part in text.split(",")]
    given = [fold(name) for name, _, _ in parts]
    wanted = {fold(name): name for name in names}
    if len(parts) != len(names) or (any(given) and set(given) != set(wanted)):
        raise InputError(f"--at needs a value for each of {', '.join(names)}, but has {text!r}")
    order = [wanted[name] for name in given] if any(given) else names
    return {name: value.strip() for name, (_, _, value) in zip(order, parts, strict=True)}
