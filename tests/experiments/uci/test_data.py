import hashlib

import numpy as np
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.papers.uci import data as uci

VOTES = [
    ",".join([party, *"yn"[row % 2] * 15, "?"[:row] or "y"])
    for row in range(4)
    for party in ("democrat", "republican")
]


def load_votes(folder, lines, **options):
    (folder / "house-votes-84.data").write_text("\n".join(lines) + "\n", **options)
    return uci.load("votes", folder)


@pytest.mark.parametrize(
    ("name", "features", "classes", "missing"),
    [
        ("wine", 13, [59, 71, 48], 0),
        ("votes", 16, [267, 168], 392),
        ("heart", 13, [164, 139], 6),
        ("sonar", 60, [111, 97], 0),
    ],
)
def test_the_published_files(name, features, classes, missing, shared_data):
    data, source = uci.load(name, shared_data / "uci"), uci.SOURCES[name]
    assert data.x.shape == (sum(classes), features)
    assert np.bincount(data.y).tolist() == classes
    assert np.isnan(data.x).sum() == missing
    assert data.digest == source.digest
    content = (shared_data / "uci" / source.path.rpartition("/")[2]).read_bytes()
    assert hashlib.sha256(content).hexdigest() == source.sha256


def test_without_a_folder_wine_is_built_in_and_the_rest_are_fetched(tmp_path, monkeypatch):
    local, asked = load_votes(tmp_path, VOTES), []

    def fetch(url, known_hash, name):
        asked.append(url)
        return tmp_path / "house-votes-84.data"

    monkeypatch.setattr(uci, "fetch", fetch)
    assert uci.load("wine", None).digest == uci.SOURCES["wine"].digest
    assert uci.load("votes", None) == local
    assert asked == [f"{uci.URL}/voting-records/house-votes-84.data"]


def test_a_file_that_went_through_a_spreadsheet(tmp_path):
    clean = load_votes(tmp_path, VOTES)
    assert clean.y.tolist() == [0, 1] * 4
    np.testing.assert_array_equal(clean.x[2], [0] * 15 + [np.nan])
    saved = ["Votes of 1984", "", *(line.upper().replace(",", "; ") for line in VOTES), ";" * 16]
    assert load_votes(tmp_path, saved, encoding="utf-8-sig", newline="\r\n") == clean


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([line + ",y" for line in VOTES], "expected 17 columns, found 18"),
        ([*VOTES, "whig" + ",y" * 16], "row 9 has 'whig' in column 1"),
        ([*VOTES, "democrat" + ",maybe" * 16], "row 9 has 'maybe' in column 2"),
        ([*VOTES, "?" + ",y" * 16], "row 9 has no class"),
        (["party" + ",vote" * 16, *VOTES], "should have no header"),
        (VOTES[:-1], "each class needs 4 rows, but one has 3"),
        (VOTES * 1251, "the limit is 10,000"),
    ],
)
def test_bad_files(lines, message, tmp_path):
    with pytest.raises(InputError, match=f"house-votes-84.data: .*{message}"):
        load_votes(tmp_path, lines)
