import functools
import hashlib
import http.server
import math
import threading

import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.common.harness import download
from dynamic_kernels_experiments.papers.covid import data as covid


def edit(path, change):
    path.write_text(change(path.read_text("utf-8")), "utf-8")


def test_the_join_of_the_real_files(shared_data):
    folder = shared_data / "covid-india"
    expected = pd.read_csv(folder / "state_context.csv", index_col=0).rename_axis(None)
    statistics = covid.load(folder).statistics
    pd.testing.assert_frame_equal(statistics, expected, check_dtype=False, check_index_type=False)
    for name, (_, sha256) in covid.FILES.items():
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == sha256


def test_the_join_knows_each_sources_spellings(folder):
    nan = math.nan
    expected = [
        [200, 10, 190, 2.8, 870, 86.5, 14.5, 3.5],
        [100, 70, 30, 98, 890, 67.25, nan, nan],
        [300, 200, 100, 1102, 990, nan, nan, nan],
    ]
    np.testing.assert_array_equal(covid.load(folder).statistics, expected)


def test_growth_is_smoothed_before_the_cut(folder):
    table = pd.read_csv(folder / "states.csv")
    cases = list(table[table.State == "Delhi"].Confirmed)
    # Five daily changes of a logarithm add up to the logarithm of one ratio. Day 11 is 1 May.
    expected = [math.log((cases[day] + 1) / (cases[day - 5] + 1)) / 5 for day in range(11, 111)]
    np.testing.assert_allclose(covid.load(folder).growth["Delhi"], expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda t: t[~t.Date.str.startswith("2020-06")], "from 2020-05-31 to 2020-07-01"),
        (lambda t: t[t.Date != "2020-04-28"], "from 2020-04-27 to 2020-04-29"),
        (lambda t: t.assign(Confirmed=t.groupby("State").Confirmed.diff().fillna(0)), "cumulative"),
    ],
)
def test_each_change_must_be_one_days_in_a_running_total(folder, change, cause):
    change(pd.read_csv(folder / "states.csv")).to_csv(folder / "states.csv", index=False)
    with pytest.raises(InputError, match=f"Delhi needs .*{cause}"):
        covid.load(folder)


def test_a_resaved_table_gives_the_same_series(folder):
    clean = covid.load(folder)
    table = pd.read_csv(folder / "states.csv", parse_dates=["Date"])[::-1]
    table = table.assign(State=table.State.str.upper()).rename(columns=str.lower)
    text = table.to_csv(sep=";", index=False, date_format="%d.%m.%Y")
    (folder / "states.csv").write_text(f"Cases by state\n\n{text}\n;;\n")
    resaved = covid.load(folder)
    np.testing.assert_array_equal(list(resaved.growth.values()), list(clean.growth.values()))
    np.testing.assert_array_equal(resaved.statistics, clean.statistics)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("states.csv", lambda t: t + "2020-05-02,delhi,1\n", r"445 \(delhi, 2020-05-02\) is there"),
        ("states.csv", lambda t: t + "2020-09-01,Delhi,\n", "lacks its date, state or count"),
        ("states.csv", lambda t: t + "2020-09-01,Delhi,-4\n", "negative count"),
        ("states.csv", lambda t: t + "2020-09-01,Delhi,many\n", "states.csv: .*'many'"),
        ("states.csv", lambda t: t + "2020-09-01,Dehli,4\n", "Dehli has 0"),
        ("states.csv", lambda t: t.replace("Delhi", "Goa"), "no row for 'Goa'"),
        ("states.csv", lambda t: t.replace("Confirmed", "Confirmd"), "'Confirmd'"),
        ("literacy_rate.csv", lambda t: t + "DELHI,1,2\n", "DELHI is there twice"),
        ("state_codes.json", lambda t: t[:-3], "state_codes.json is not laid out"),
        ("state_birth_rate_per_1000.json", lambda t: t.replace("2018", "2"), "no rows for 2018"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(folder, name, change, cause):
    edit(folder / name, change)
    with pytest.raises(InputError, match=cause):
        covid.load(folder)


def test_missing_files_are_named(folder):
    (folder / "literacy_rate.csv").unlink()
    with pytest.raises(InputError, match="lacks literacy_rate.csv"):
        covid.load(folder)


@pytest.fixture
def served(folder, tmp_path, monkeypatch):
    """Serve `folder` on loopback in the place of the real host."""
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    pinned = {name: (name, hashlib.sha256(content).hexdigest()) for name, content in files.items()}
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(download, "GITHUB", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(covid, "FILES", pinned)
        monkeypatch.setenv("DYNAMIC_KERNELS_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_files_are_downloaded_once(served):
    expected = covid.load(served).statistics
    pd.testing.assert_frame_equal(covid.load(None).statistics, expected)
    for path in served.iterdir():
        path.unlink()
    pd.testing.assert_frame_equal(covid.load(None).statistics, expected)


def test_a_changed_download_is_refused_and_not_kept(served, tmp_path):
    edit(served / "states.csv", lambda text: text + "\n")
    with pytest.raises(InputError, match="states.csv does not have the expected hash"):
        covid.load(None)
    assert not list((tmp_path / "cache").rglob("*.csv"))


def test_a_failed_download_points_to_the_data_flag(served):
    (served / "states.csv").unlink()
    with pytest.raises(InputError, match="cannot download .*states.csv .*--data"):
        covid.load(None)
