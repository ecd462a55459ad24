import html
import math

import markdown
import numpy as np
import pandas as pd
import pytest
from dynamic_kernels_experiments.common.reports import escape, intervals, summary
from dynamic_kernels_experiments.common.reports.report import Report
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import stats

SCORES = {"ours": [3.0, 5.0, 7.2], "close": [3.5, 4.0, 7.4], "worse": [2.0, 4.1, 6.1]}


@pytest.fixture
def results():
    return pd.DataFrame(
        {"depth": 1, "model": model, "seed": seed, "score": score, "device": "CPU"}
        for model, scores in SCORES.items()
        for seed, score in enumerate(scores)
    )


def test_the_papers_row_stands_under_ours(results):
    paper = {(1,): {"ours": 4.44, "absent": 1.0}}
    table = summary.metric_table(results, "score", ["depth"], ["worse", "ours"], paper=paper)
    assert table.to_numpy().tolist() == [
        ["1", "ours", "4.1 ± 2.1", "5.1 ± 2.1"],
        ["1", "paper", "", "4.4"],
    ]


def test_diverged_runs_are_counted():
    assert summary.mean_sd([1, 3, math.nan]) == "2.0 ± 1.4 (1 diverged)"
    assert summary.mean_sd([math.inf]) == "diverged"


def test_intervals_pair_by_seed(results):
    expected = stats.ttest_rel(SCORES["ours"], SCORES["worse"]).confidence_interval()
    gap = intervals.paired_interval(
        results.sample(frac=1, random_state=0), "score", "ours", "worse"
    )
    np.testing.assert_allclose([gap.low, gap.high], expected)


@pytest.mark.parametrize(("higher", "winner"), [(True, "ours"), (False, "worse")])
def test_verdicts(results, higher, winner):
    def verdicts(rows):
        others = ["close", "worse"]
        table = summary.paired_table(rows, "score", [], ["ours"], others, higher_is_better=higher)
        return list(table.verdict)

    assert verdicts(results) == ["within noise", f"{winner} is better"]
    assert verdicts(results[results.seed == 0]) == ["too few different results to tell"] * 2


def paired(ours, theirs):
    rows = pd.DataFrame({"ours": ours, "theirs": theirs}).rename_axis("seed").reset_index()
    rows = rows.melt("seed", var_name="model")
    table = summary.paired_table(
        rows, "value", [], ["ours"], ["theirs"], higher_is_better=True, digits=1
    )
    return list(table.iloc[0, 1:])


def test_a_diverged_seed_withholds_the_verdict():
    difference, verdict = paired([2.0, 2.1, 2.2, math.nan], [1.0] * 4)
    assert difference == "+1.1 (+0.9 to +1.3), without 1 diverged seed(s)"
    assert verdict == "none, as a run diverged"
    assert paired([math.inf], [1.0])[0] == "none, without 1 diverged seed(s)"


def test_equal_differences_give_no_interval_and_close_ones_more_digits():
    assert paired([95.4, 96.1], [94.7, 95.4]) == ["+0.7", "too few different results to tell"]
    assert paired([0.700, 0.702], [0, 0])[0] == "+0.70 (+0.69 to +0.71)"


@given(st.text("ab1 _*`[]()<>&#|!-+.\\{}", min_size=1, max_size=12).filter(str.strip))
@example("<script>alert(1)</script>")
@example("[a](http://b)")
@example("1. a")
@example("---")
def test_escaped_markdown_renders_as_its_text(text):
    rendered = markdown.markdown(escape.markdown(text), extensions=["tables", "attr_list"])
    assert rendered.count("<") == 2
    assert html.unescape(rendered) == f"<p>{text.strip()}</p>"


def test_users_text_stays_text_everywhere(results, tmp_path, capsys):
    name = "[red]a|$\\bad{$\x1b[2J"
    results = results.replace("ours", name)
    report = Report(name, tmp_path)
    report.provenance(results)
    report.table(name, summary.metric_table(results, "score", ["depth"], [name]))
    report.figure("score", summary.metric_plot(results, "score", ["depth"], [name]), name)
    report.write()
    page = markdown.markdown((tmp_path / "report.md").read_text(), extensions=["tables"])
    assert page.count("<th>") == 2
    assert "Device: CPU. Seeds: 0 to 2." in page
    assert 'src="score.png"' in page and (tmp_path / "score.png").exists()
    printed = capsys.readouterr().out
    assert "[red]a|" in printed and "5.1 ± 2.1" in printed and "\x1b" not in printed


def test_a_narrow_terminal_splits_a_table_and_breaks_no_cell(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "40")
    scores = {f"model{i}": [f"9{i}.0 ± 0.1", f"9{i}.0 ± 0.2"] for i in range(4)}
    report = Report("Title", tmp_path)
    report.table("Scores", pd.DataFrame({"depth": ["one", "two"], **scores}))
    report.write()
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if "two " in line]
    assert [" ".join(row) for row in rows] == [
        "two 90.0 ± 0.2 91.0 ± 0.2",
        "two 92.0 ± 0.2 93.0 ± 0.2",
    ]
