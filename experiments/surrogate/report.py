"""A surrogate's report: `report.md`, the map of its errors, and the runs to make next."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import dynamic_kernels as dk

from ..common.reports.report import Report
from . import meshes, results
from .settings import ERROR_MAP, NEXT_RUNS


def save(
    folder: Path,
    surrogate: dk.Surrogate,
    mesh: meshes.Mesh | None,
    next_runs: int,
    remarks: Sequence[str],
) -> Report:
    found, page = surrogate.report(next_runs), Report("Surrogate", folder)
    page.text(
        f"It predicts {', '.join(surrogate.quantity_names)} from "
        f"{', '.join(surrogate.parameter_names)}. Each of its {len(found.runs)} runs was held out "
        "in turn, and an error is the RMSE on those, in the quantity's own units."
    )
    for remark in (*remarks, *found.notes):
        page.text(remark)
    page.table("Errors", _as_text(found.errors.rename_axis("quantity").reset_index()))
    models = _as_text(found.models.reset_index())
    page.table("Each model on its own, and its weight", models, show=False)
    page.table(f"Runs to make next, also in {NEXT_RUNS}", _as_text(found.next_runs, ".6g"))
    results.write_table(folder / NEXT_RUNS, found.next_runs)
    if len(found.coordinates) > 1:
        page.figure("errors", found.plot(), f"Where the error is. {ERROR_MAP} has it for ParaView.")
        errors = zip(found.errors.index, found.error_map.T, strict=True)
        columns = {f"error of {name}": each for name, each in errors}
        results.write(folder / ERROR_MAP, found.coordinates, columns, mesh)
    page.save()
    return page


def _as_text(table: pd.DataFrame, digits: str = ".3g") -> pd.DataFrame:
    text = table.map(lambda cell: format(cell, digits) if isinstance(cell, float) else str(cell))
    return text.mask(table.isna(), "not measured")
