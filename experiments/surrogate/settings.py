"""The options, and the files of a surrogate's folder."""

from dataclasses import dataclass
from pathlib import Path

from ..common.harness import options

MODEL, MESH, PREDICTED = "model.surrogate", "mesh.vtu", "predicted-"
REPORT, PICTURE, ERROR_MAP, NEXT_RUNS = "report.md", "errors.png", "errors.vtu", "next-runs.csv"


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    action: str = "fit"
    # The runs to fit, or the folder or file of a fitted surrogate.
    source: Path = Path()
    folder: Path | None = None
    table: Path | None = None
    at: tuple[str, ...] = ()
    file: str | None = None
    group: str | None = None
    ignore: tuple[str, ...] = ()
    quantities: tuple[str, ...] = ()
    coordinates: tuple[str, ...] = ()
    decimal: str = ""
    encoding: str = "UTF-8"
    steps: int | None = None
    next: int = 5
    mesh: Path | None = None
    format: str = "vtu"

    @property
    def variant(self) -> str:
        return self.source.stem if self.action == "fit" else self.action
