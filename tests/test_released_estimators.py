"""Estimators that a release saved with joblib. Never regenerate them."""

import json
from importlib import metadata
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

FOLDERS = sorted((Path(__file__).parent / "fixtures" / "estimators").iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_they_open_and_predict_as_they_did(folder):
    versions = json.loads((folder / "versions.json").read_text("utf-8"))
    for name in ("keras", "scikit-learn", "pandas"):
        if metadata.version(name).split(".")[:2] != versions[name].split(".")[:2]:
            pytest.skip(f"a pickle is promised to open only beside {name} {versions[name]}")
    rows = pd.read_csv(folder / "predicted.csv")
    numbers, shares = rows.pop("regressor"), rows.pop("classifier")
    found = joblib.load(folder / "regressor.joblib").predict(rows)
    np.testing.assert_allclose(found, numbers, rtol=1e-4)
    found = joblib.load(folder / "classifier.joblib").predict_proba(rows)
    np.testing.assert_allclose(found[:, 0], shares, rtol=1e-4)
