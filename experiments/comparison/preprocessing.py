"""How raw rows become a network's inputs. It is saved beside the network as JSON."""

import contextlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from dynamic_kernels.sklearn.features import Feature, network_inputs

from ..common import migration
from ..common.errors import InputError
from ..common.tables.reader import Table
from .labels import as_trained
from .schema import Column

FORMAT = 3


@dataclass(frozen=True)
class Preprocessing:
    """A network predicts the probabilities of `classes`, or else (target - center) / scale."""

    x: list[Feature]
    context: list[Feature]
    target: str
    classes: list[str]
    center: float
    scale: float
    keys: list[str]
    schema: dict[str, Column]
    missing: list[str]
    encoding: str

    def for_network(self, name: str) -> "Preprocessing":
        return replace(self, context=[]) if name == "x" else self

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(feature.column for feature in (*self.x, *self.context)))

    def read(self, table: pd.DataFrame) -> pd.DataFrame:
        """Read those of the network's columns that `table` has, as training read them."""
        names = [name for name in self.columns if name in table]
        values = {name: self.schema[name].read(table[name]) for name in names}
        return pd.DataFrame(values, table.index)

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """Spell each label as the features do."""
        table = table.copy()
        for feature in (*self.x, *self.context):
            if self.schema[feature.column].kind == "category":
                table[feature.column] = as_trained(table[feature.column], feature.categories)
        return table

    def typed_classes(self) -> np.ndarray:
        """Return the classes as booleans or numbers, if that keeps how they were written."""
        if {name.lower() for name in self.classes} == {"false", "true"}:
            return np.array([name.lower() == "true" for name in self.classes])
        for kind in (int, float):
            with contextlib.suppress(ValueError):
                values = list(map(kind, self.classes))
                written = [str(value).removesuffix(".0") for value in values]
                if written == self.classes and not pd.isna(values).any():
                    return np.array(values)
        return np.array(self.classes)

    def inputs(self, table: pd.DataFrame) -> list[np.ndarray]:
        return network_inputs([*self.x, *self.context], self.labelled(table))

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Turn a network's outputs into positions in `classes`, or into the target's units."""
        if self.classes:
            return outputs.argmax(axis=1)
        return outputs[:, 0].astype(float) * self.scale + self.center

    def save(self, path: Path) -> None:
        path.write_text(json.dumps({"format": FORMAT, **asdict(self)}, indent=1), encoding="utf-8")

    @classmethod
    def load(cls, path: Path, *sources: Table, encoding: str | None = None) -> "Preprocessing":
        """Open a saved file, for the rows in `sources`."""
        saved = migration.preprocessing(json.loads(path.read_text("utf-8")), sources, encoding)
        if saved.pop("format") > FORMAT:
            raise InputError(f"{path} comes from a newer release; upgrade dynamic-kernels")
        for side in ("x", "context"):
            saved[side] = [Feature(**feature) for feature in saved[side]]
        saved["schema"] = {name: Column(**how) for name, how in saved["schema"].items()}
        return cls(**saved)
