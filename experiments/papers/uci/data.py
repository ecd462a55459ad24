"""Wine, Votes, Heart and Sonar, from the UCI Machine Learning Repository (CC BY 4.0)."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_wine

from ...common.errors import InputError, naming
from ...common.harness.download import fetch
from ...common.harness.runner import fingerprint
from ...common.tables.cells import MISSING, fold, parse_numbers
from ...common.tables.reader import read_table

URL = "https://archive.ics.uci.edu/ml/machine-learning-databases"
# Every class must reach each of the four folds.
MIN_ROWS_PER_CLASS = 4
MAX_ROWS = 10_000


class Source(NamedTuple):
    path: str  # in the repository
    sha256: str
    digest: str  # of the parsed numbers, which does not depend on how the file was saved
    features: int
    label_column: int
    classes: dict[str, int]


SOURCES = {
    "wine": Source(
        "wine/wine.data",
        "6be6b1203f3d51df0b553a70e57b8a723cd405683958204f96d23d7cd6aea659",
        digest="b2ea184ec9787328",
        features=13,
        label_column=0,
        classes={"1": 0, "2": 1, "3": 2},
    ),
    "votes": Source(
        "voting-records/house-votes-84.data",
        "c87c14110a5ba91d4a1e313ec7392824458152bf071fa5f5452340488337936e",
        digest="f4c055d8bcb2a946",
        features=16,
        label_column=0,
        classes={"democrat": 0, "republican": 1},
    ),
    "heart": Source(
        "heart-disease/processed.cleveland.data",
        "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
        digest="c6a4de5de6c7e724",
        features=13,
        label_column=13,
        classes={"0": 0, "1": 1, "2": 1, "3": 1, "4": 1},
    ),
    "sonar": Source(
        "undocumented/connectionist-bench/sonar/sonar.all-data",
        "e90434cdbf00fcf93ffa911fe447ae25606979658e60f1d32e155c3b5240234d",
        digest="578ee8744c3287f3",
        features=60,
        label_column=60,
        classes={"m": 0, "r": 1},
    ),
}
_VOTES = {"n": 0, "y": 1}


@dataclass(frozen=True)
class Dataset:
    """Features, with NaN where one is missing, and class numbers. Equal if the contents are."""

    x: np.ndarray = field(compare=False)
    y: np.ndarray = field(compare=False)
    digest: str


def load(name: str, folder: Path | None) -> Dataset:
    """Read a set from `folder`, or else from scikit-learn (Wine) or the repository."""
    source = SOURCES[name]
    file = Path(source.path).name
    if folder is not None:
        x, y = _read(folder / file, name)
    elif name == "wine":
        x, y = load_wine(return_X_y=True)
    else:
        x, y = _read(fetch(f"{URL}/{source.path}", source.sha256, f"uci/{file}"), name)
    return Dataset(x, y, fingerprint(x, y))


def _read(path: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    source = SOURCES[name]
    table = read_table(path, header=False)
    table.columns += 1
    with naming(path):
        if table.shape[1] != source.features + 1:
            raise InputError(f"expected {source.features + 1} columns, found {table.shape[1]}")
        if len(table) > MAX_ROWS:
            raise InputError(f"the file has {len(table):,} rows; the limit is {MAX_ROWS:,}")
        labels = _decode(table.pop(source.label_column + 1), source.classes)
        if labels.isna().any():
            raise InputError(f"row {labels.isna().argmax() + 1} has no class")
        y = labels.to_numpy(np.int64)
        x = table.apply(_decode, codes=_VOTES) if name == "votes" else parse_numbers(table)
        smallest = np.bincount(y, minlength=max(source.classes.values()) + 1).min()
        if smallest < MIN_ROWS_PER_CLASS:
            raise InputError(f"each class needs {MIN_ROWS_PER_CLASS} rows, but one has {smallest}")
    return np.ascontiguousarray(x, np.float64), y


def _decode(cells: pd.Series, codes: dict[str, int]) -> pd.Series:
    # A data frame with gaps writes the class 1 as 1.0.
    names = cells.map(fold).str.replace(r"[.,]0+$", "", regex=True)
    values = names[~names.isin(MISSING)].map(codes)
    if values.isna().any():
        row = values.isna().idxmax()
        raise InputError(
            f"row {row + 1} has {str(cells[row])!r} in column {cells.name}, but expected one of "
            f"{', '.join(codes)}; the file should have no header"
        )
    return values.reindex(cells.index).astype(float)
