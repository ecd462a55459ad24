"""All that stands between raw rows and a network, saved beside it as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError
from .columns import Feature, encode, labels

FORMAT = 1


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
        return cls(**saved)


def join_context(
    table: pd.DataFrame, lookup: pd.DataFrame, keys: Sequence[str]
) -> tuple[pd.DataFrame, str]:
    """Add the columns of `lookup` to `table`. Also describe the rows that found no match."""
    added = lookup.drop(columns=list(keys))
    if clashes := list(added.columns.intersection(table.columns)):
        raise InputError(f"both tables have a column {clashes[0]!r}; rename or remove one")
    wanted, offered = (
        pd.MultiIndex.from_arrays([labels(frame[key]) for key in keys]) for frame in (table, lookup)
    )
    named = lookup[list(keys)].notna().all(axis=1).to_numpy()
    offered, added = offered[named], added[named].reset_index(drop=True)
    if offered.has_duplicates:
        repeated = ", ".join(offered[offered.duplicated()][0])
        raise InputError(f"the context table has more than one row for {repeated!r}")
    positions = offered.get_indexer(wanted)
    unmatched = ""
    if count := int((positions < 0).sum()):
        example = ", ".join(wanted[positions.argmin()])
        unmatched = f"{count:,} row(s), such as {example!r}, are not in the context table"
        if count == len(table):
            raise InputError(f"all {unmatched}")
        unmatched += "; their context counts as missing"
    return pd.concat([table, added.reindex(positions).set_axis(table.index)], axis=1), unmatched
