import bz2
import gzip
import lzma
import sqlite3
import tracemalloc
from contextlib import closing

import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.papers.geo100 import yfcc
from dynamic_kernels_experiments.papers.geo100.yfcc import Record, find_records

from .samples import yfcc_row

COMPRESSORS = {"": bytes, ".bz2": bz2.compress, ".gz": gzip.compress, ".xz": lzma.compress}


@pytest.mark.parametrize("columns", [23, 25])
@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_reads_both_layouts_compressed_or_not(tmp_path, columns, suffix):
    rows = [
        yfcc_row(1, "new+york,caf%C3%A9,c%2B%2B", "http://a.invalid/1.jpg", columns),
        yfcc_row(2, "unwanted", columns=columns),
        "\n",
        yfcc_row(3, columns=columns),
    ]
    file = tmp_path / f"metadata{suffix}"
    file.write_bytes(COMPRESSORS[suffix]("".join(rows).encode("utf-8-sig")))
    assert find_records([file], {"1", "3", "7"}) == {
        "1": Record("new york, café, c++", "http://a.invalid/1.jpg"),
        "3": Record("", ""),
    }


@pytest.mark.parametrize(
    "resave",
    [
        lambda row: '"' + row.rstrip().replace("\t", '"\t"') + '"\r\n',
        lambda row: row.replace("12\t", "12.0\t", 1),
        lambda row: row.replace("\n", "\t\n"),
    ],
    ids=["quoted", "ids as floats", "tab at the end"],
)
@pytest.mark.parametrize("columns", [23, 25])
def test_reads_an_extract_that_was_saved_again(tmp_path, columns, resave):
    file = tmp_path / "metadata"
    file.write_text(resave(yfcc_row(12, "sand,sea", "http://a.invalid/1.jpg", columns)))
    assert find_records([file], {"12"}) == {"12": Record("sand, sea", "http://a.invalid/1.jpg")}


@pytest.mark.parametrize("kind", ["INTEGER PRIMARY KEY", "TEXT", "REAL", ""])
def test_reads_the_sqlite_form(tmp_path, kind):
    file = tmp_path / "yfcc100m dataset #1.sql"
    rows = [(1, "new+york,caf%C3%A9", "http://a.invalid/1.jpg"), (2, "no", ""), (3, None, None)]
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(f"CREATE TABLE yfcc100m_dataset (photoid {kind}, usertags, downloadurl)")
        database.executemany("INSERT INTO yfcc100m_dataset VALUES (?, ?, ?)", rows)
    assert find_records([file], {"1", "3", "7"}) == {
        "1": Record("new york, café", "http://a.invalid/1.jpg"),
        "3": Record("", ""),
    }
    file.write_bytes(file.read_bytes()[:2000])
    with pytest.raises(InputError, match="is not YFCC100M's whole database"):
        find_records([file], {"1"})


def test_the_mirror_drops_each_bytes_leading_zero():
    # The MD5 of "a" is 0c c1 75 b9 c0 f1 b6 a8 31 c3 99 e2 69 77 26 61 (RFC 1321).
    assert yfcc.mirror_address("a").endswith("/images/cc1/75b/cc175b9c0f1b6a831c399e269772661.jpg")


def test_memory_does_not_grow_with_the_file(tmp_path):
    file = tmp_path / "metadata.gz"
    file.write_bytes(gzip.compress((yfcc_row(1, "a" * 2000) * 10_000 + yfcc_row(2, "b")).encode()))
    tracemalloc.start()
    try:
        assert find_records([file], {"2"})["2"].text == "b"
        assert tracemalloc.get_traced_memory()[1] < 5e6  # a quarter of the rows
    finally:
        tracemalloc.stop()


def test_a_file_is_scanned_again_only_if_it_or_the_ids_change(tmp_path, monkeypatch):
    file, scan, scans = tmp_path / "metadata", yfcc._scan, []
    monkeypatch.setattr(yfcc, "_scan", lambda *args: scans.append(1) or scan(*args))
    file.write_text(yfcc_row(1, "old"))
    assert find_records([file], {"1"}) == find_records([file], {"1"})
    assert len(scans) == 1
    file.write_text(yfcc_row(1, "newer") + yfcc_row(2, "more"))
    assert find_records([file], {"1"})["1"].text == "newer"
    assert find_records([file], {"1", "2"})["2"].text == "more"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a", b"id,tags\n", "23 or 25 tab-separated columns, but line 1 of .* has 1"),
        ("a", b"\n", "is empty"),
        ("a", yfcc_row("4.4E+09").encode(), "none of the photos' ids, such as 2, is in"),
        ("a", (yfcc_row(1) + "2\tcut\tshort").encode(), "line 2 has 3 columns instead of 23"),
        ("a.gz", gzip.compress(yfcc_row(1).encode())[:-12], "damaged or incomplete"),
        ("a.bz2", b"plain text", "damaged or incomplete"),
        ("a.xz", b"plain text", "damaged or incomplete"),
    ],
    ids=["other table", "empty", "rounded ids", "short row", "cut gz", "not bz2", "not xz"],
)
def test_bad_metadata_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        find_records([tmp_path / name], {"2"})
