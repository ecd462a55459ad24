"""All that stands between raw rows and a network, saved beside it as JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError
from ..tables.cells import Numbers, decimal_mark
from .columns import Feature, encode
from .schema import Column

FORMAT = 2


@dataclass(frozen=True)
class Preprocessing:
    """A network predicts the logits of `classes` or, with none, (target - center) / scale."""

    x: list[Feature]
    context: list[Feature]
    target: str
    classes: list[str]
    center: float
    scale: float
    keys: list[str]
    schema: dict[str, Column] = field(default_factory=dict)
    missing: list[str] = field(default_factory=list)
    encoding: str = "UTF-8"

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(feature.column for feature in (*self.x, *self.context)))

    def read(self, table: pd.DataFrame, separator: str = "") -> pd.DataFrame:
        """Read those of the network's columns that `table` has, as training read them."""
        schema = self.schema or self._schema_of_format_1(table, separator)
        names = [name for name in self.columns if name in table]
        return pd.DataFrame({name: schema[name].read(table[name]) for name in names}, table.index)

    def _schema_of_format_1(self, table: pd.DataFrame, separator: str) -> dict[str, Column]:
        """That format saved no schema: the rows to predict show their own decimal mark and unit."""
        found = {name: Numbers(cells) for name, cells in table.items()}
        shown = decimal_mark(found.values(), ";")
        schema: dict[str, Column] = {}
        for feature in (feature for feature in (*self.x, *self.context) if feature.column in found):
            numbers = found[feature.column]
            decimal = numbers.mark(shown or decimal_mark([numbers], separator))
            column = Column("number", decimal, max(numbers.units))
            if feature.categories:
                # Labels that were all numbers were saved by value: 3.10 as 3.1.
                saved = pd.to_numeric([*filter(None, feature.categories)], errors="coerce")
                by_value = np.isfinite(saved).all()
                short = all(len(str(cell)) < 16 for cell in numbers.distinct)
                if not (by_value and short and decimal and not numbers.words.any()):
                    column = Column("category")
            schema.setdefault(feature.column, Column("date") if feature.part else column)
        return schema

    def inputs(self, table: pd.DataFrame) -> list[np.ndarray]:
        return [encode(self.x, table), encode(self.context, table)]

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn a network's outputs into positions in `classes`, or into the target's units."""
        if self.classes:
            return outputs.argmax(axis=1)
        return outputs[:, 0].astype(float) * self.scale + self.center

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> "Preprocessing":
        saved = json.loads(path.read_text(encoding="utf-8"))
        if saved.pop("format") > FORMAT:
            raise InputError(f"{path} comes from a newer release; upgrade dynamic-kernels")
        for side in ("x", "context"):
            saved[side] = [Feature(**feature) for feature in saved[side]]
        saved["schema"] = {name: Column(**how) for name, how in saved.get("schema", {}).items()}
        return cls(**saved)
