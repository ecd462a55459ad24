"""Confirmed COVID-19 cases per Indian state, and eight population statistics as the context."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from ...common.errors import InputError, naming
from ...common.harness.download import locate
from ...common.tables.cells import fold, parse_dates, parse_numbers
from ...common.tables.reader import MAX_MEGABYTES, read_table

Extracted = TypeVar("Extracted")

_YEN_GOV = "miztiik/yen-gov/66ca264b00e3106abfd145ae45593b162260fc08/datasets"
# Each file's place on GitHub, and its SHA-256.
FILES = {
    "states.csv": (
        "incovid19/data/459cd20f854016b955715f42b07b64ec09736cc4/csv/latest/states.csv",
        "9304c046a977bd3248edaab461592bd8861c4efc0a9bcd2f5e01cd41d81d941b",
    ),
    "population_india_census2011.csv": (
        "Praveen76/ANOVA-Test-COVID-19/aefb941d2ac902b5dcb692f8b17672677eaed302"
        "/Data/population_india_census2011.csv",
        "1575566f1dee2d6c7c774ec87c915b59e5ee25ec3d7d5549cb67993eed087d2d",
    ),
    "literacy_rate.csv": (
        "prakharShanka/Literacy-and-Socioeconomic-Dynamics-BIMARU"
        "/7770084e9bb5dd302bf939b629b0b22d241e3ab4/Data/literacy_rate.csv",
        "6e39b83ed104da8950494ac09390fbec9413a393c6e81f8f474db9a0a70af3a7",
    ),
    "state_birth_rate_per_1000.json": (
        f"{_YEN_GOV}/indicators/in/health/state_birth_rate_per_1000.json",
        "cdf0f8c47a21ea796fb69e6883cf27c36a40ad37b180a33d5e898d18fb7d6fee",
    ),
    "state_death_rate_per_1000.json": (
        f"{_YEN_GOV}/indicators/in/health/state_death_rate_per_1000.json",
        "b5438ea801d33ae45ca27348c1d6088179cd11dfabe1eeb427f28dd79444aca7",
    ),
    "state_codes.json": (
        f"{_YEN_GOV}/reference/in/states.json",
        "930a41160334da971575f515a209879d49a630d8ac2d4461366573baf3221420",
    ),
}

FIRST_DAY, LAST_DAY = "2020-05-01", "2021-09-30"
SMOOTHING_DAYS = 5
FEWEST_DAYS = 60
# Corrections may lower a running total on at most this share of the days on which it changes.
MOST_CORRECTIONS = 0.1
RATE_YEAR = "2018"
NOT_STATES = ("india", "state unassigned")
SPELLINGS = {"telengana": "telangana", "nct of delhi": "delhi"}
CENSUS_COLUMNS = {
    "Population": "population_2011",
    "Rural population": "rural_population_2011",
    "Urban population": "urban_population_2011",
    "Density": "density_per_km2",
    "Gender Ratio": "sex_ratio_2011",
}


class States(NamedTuple):
    """Each state's daily growth by date, and a row of statistics per state in the same order."""

    growth: dict[str, pd.Series]
    statistics: pd.DataFrame


def load(folder: Path | None) -> States:
    """Read the source files from `folder`, or download them."""
    paths = locate(folder, FILES, "covid-india")
    growth = read_growth(paths["states.csv"])
    return States(growth, read_statistics(paths, list(growth)))


def read_growth(path: Path) -> dict[str, pd.Series]:
    """Return the trailing mean of the daily change in log(cases + 1)."""
    table = read_table(path, columns=["Date", "State", "Confirmed"])
    with naming(path):
        table["Date"] = parse_dates(table["Date"])
        table["Confirmed"] = parse_numbers(table[["Confirmed"]])
    table["State"] = table["State"].mask(table["State"] == "")
    table["key"] = table["State"].map(_key, na_action="ignore")
    table = table[~table["key"].isin(NOT_STATES)]
    for fault, rows in {
        "lacks its date, state or count": table[["Date", "key", "Confirmed"]].isna().any(axis=1),
        "has a negative count": table["Confirmed"] < 0,
        "is there twice": table.duplicated(["Date", "key"]),
    }.items():
        if rows.any():
            day, state = table.loc[rows.idxmax(), ["Date", "State"]].fillna("blank")
            where = f"data row {rows.idxmax() + 1} ({state}, {str(day)[:10]})"
            raise InputError(f"{path}: {where} {fault}")
    growth = {}
    for _, rows in table.sort_values("Date").groupby("key"):
        name, cases = rows["State"].iloc[0], rows.set_index("Date")["Confirmed"]
        _check_series(cases, f"{path}: {name}")
        smooth = np.log1p(cases).diff().rolling(SMOOTHING_DAYS).mean()
        growth[name] = smooth.loc[FIRST_DAY:LAST_DAY].dropna()
        if len(growth[name]) < FEWEST_DAYS:
            raise InputError(
                f"{path}: each state needs {FEWEST_DAYS} days from {FIRST_DAY} to {LAST_DAY}, "
                f"but {name} has {len(growth[name])}"
            )
    if not growth:
        raise InputError(f"{path} has no rows for any state")
    return growth


def _check_series(cases: pd.Series, place: str) -> None:
    """Check that the counts are cumulative, and have no gaps in the period that is used."""
    start = pd.Timestamp(FIRST_DAY) - pd.Timedelta(days=SMOOTHING_DAYS)
    days = cases.index.to_series()
    needed = (days > start) & (days.shift() < LAST_DAY)
    if (gaps := needed & (days.diff().dt.round("D") != pd.Timedelta(days=1))).any():
        before, after = days.shift()[gaps].iloc[0], days[gaps].iloc[0]
        raise InputError(
            f"{place} needs a row a day, but goes from {before.date()} to {after.date()}"
        )
    changes = cases.diff()[needed]
    if (changes < 0).mean() > MOST_CORRECTIONS * (changes != 0).mean():
        raise InputError(
            f"{place} needs cumulative counts, but Confirmed falls on {(changes < 0).sum()} of "
            f"{len(changes)} days, as daily counts do"
        )


def read_statistics(paths: dict[str, Path], states: list[str]) -> pd.DataFrame:
    """Join the statistics by state. Only the census must know every state."""
    census_path = paths["population_india_census2011.csv"]
    census = _numbers_by_state(census_path, "State", list(CENSUS_COLUMNS))
    if unknown := [state for state in states if _key(state) not in census.index]:
        raise InputError(f"{census_path} has no row for {unknown[0]!r}, which states.csv names")
    table = census.rename(columns=CENSUS_COLUMNS)
    literacy = _numbers_by_state(paths["literacy_rate.csv"], "State/UTs", ["2011"])
    table["literacy_pct_2011"] = literacy["2011"]
    names = _read_json(
        paths["state_codes.json"], lambda j: {s["eci_code"]: _key(s["name"]) for s in j["states"]}
    )
    for event in ("birth", "death"):
        table[f"{event}_rate_{RATE_YEAR}"] = _read_json(
            paths[f"state_{event}_rate_per_1000.json"], lambda j: _rates(j["rows"], names)
        )
    return table.loc[[_key(state) for state in states]].set_axis(states)


def _key(state: str) -> str:
    key = fold(state.replace("&", " and "))
    return SPELLINGS.get(key, key)


def _numbers_by_state(path: Path, state: str, columns: list[str]) -> pd.DataFrame:
    table = read_table(path, columns=[state, *columns])
    if (table[state] == "").any():
        raise InputError(f"{path}: a row has no state")
    keys = table[state].map(_key)
    if keys.duplicated().any():
        raise InputError(f"{path}: {table[state][keys.duplicated()].iloc[0]} is there twice")
    if "Density" in columns:
        # The census writes "1,102/km2 (2,850/sq mi)".
        table["Density"] = table["Density"].str.replace(r"(?i)\s*/\s*km.*", "", regex=True)
    with naming(path):
        return parse_numbers(table[columns]).set_axis(keys)


def _rates(rows: list[dict[str, object]], names: dict[object, str]) -> pd.Series:
    rates = {names[r["entity_id"]]: r["value"] for r in rows if str(r["time"]) == RATE_YEAR}
    if not rates:
        raise ValueError(f"no rows for {RATE_YEAR}")
    return pd.Series(rates, dtype=float)


def _read_json(path: Path, extract: Callable[[Any], Extracted]) -> Extracted:
    if path.stat().st_size > MAX_MEGABYTES * 1e6:
        raise InputError(f"{path} is larger than the limit of {MAX_MEGABYTES} MB")
    try:
        return extract(json.loads(path.read_bytes()))
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(
            f"{path} is not laid out as the source file is ({type(error).__name__}: {error})"
        ) from None
