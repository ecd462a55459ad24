"""The options, the models and the names of the saved files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..common.harness import options
from ..common.harness.names import FACTORED, RIVALS

NETWORKS = RIVALS + FACTORED
BOOSTING = ("boosting_x", "boosting")
MODELS = NETWORKS + BOOSTING
WITHOUT_CONTEXT = ("x", "boosting_x")

EPOCHS, QUICK_EPOCHS = 30, 10

MODEL_FILE = "model.keras"
PREPROCESSING_FILE = "preprocessing.json"


@dataclass(frozen=True, kw_only=True)
class Options(options.Options):
    """`split` is a method and, unless that is "random", a column.

    `decimal` is the mark wherever cells leave a doubt, but for the columns in `decimal_comma`.
    """

    data_flags = (
        *("table", "target", "context", "ignore", "categorical", "context_table", "on"),
        *("split", "metric", "seed", "numeric", "missing", "decimal", "date_format", "encoding"),
        "decimal_comma",
    )

    table: Path
    target: str
    context: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    context_table: Path | None = None
    on: Sequence[str] = ()
    split: tuple[str, str] = ("random", "")
    metric: str | None = None
    numeric: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: str = ""
    decimal_comma: Sequence[str] = ()
    date_format: str = ""
    encoding: str = ""

    def decimal_of(self, column: str) -> str:
        return "," if column in self.decimal_comma else self.decimal

    @property
    def variant(self) -> str:
        return self.table.stem
