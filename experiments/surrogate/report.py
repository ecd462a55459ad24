"""A surrogate's report: `report.md`, the map of its errors, and the runs to make next."""

from collections.abc import Sequence
from pathlib import Path

import meshio
import pandas as pd

import dynamic_kernels as dk

from ..common.files import replacing
from ..common.reports import escape
from ..common.reports.report import Report
from . import results
from .settings import ERROR_MAP, NEXT_RUNS


def write(
    folder: Path,
    surrogate: dk.Surrogate,
    mesh: meshio.Mesh | None,
    next_runs: int,
    remarks: Sequence[str] = (),
) -> None:
    found, page = surrogate.report(next_runs), Report("Surrogate", folder)
    page.text(
        f"It predicts {', '.join(surrogate.quantity_names)} from "
        f"{', '.join(surrogate.parameter_names)}. Each of its {len(found.runs)} runs was held out "
        "in turn, and an error is the RMSE on those, in the quantity's own units."
    )
    for remark in remarks:
        page.text(remark)
    page.table("Errors", _as_text(found.errors.rename_axis("quantity").reset_index()))
    page.table(
        "Each model on its own, and its weight", _as_text(found.models.reset_index()), show=False
    )
    page.table(f"Runs to make next, also in {NEXT_RUNS}", found.next_runs.map("{:.6g}".format))
    page.figure("errors", found.plot(), f"Where the error is. {ERROR_MAP} has it for ParaView.")
    with replacing(folder / NEXT_RUNS) as partial:
        found.next_runs.rename(columns=escape.spreadsheet).to_csv(partial, index=False)
    columns = {
        f"error of {n}": e for n, e in zip(found.errors.index, found.error_map.T, strict=True)
    }
    results.write(folder / ERROR_MAP, found.coordinates, columns, mesh)
    page.write()


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    def text(cell: object) -> str:
        return (
            "not measured"
            if pd.isna(cell)
            else f"{cell:.3g}"
            if isinstance(cell, float)
            else str(cell)
        )

    return table.map(text)
