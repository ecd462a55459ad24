import functools
import http.server
import runpy
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from dynamic_kernels_experiments.common.errors import InputError
from dynamic_kernels_experiments.papers.geo100 import yfcc
from dynamic_kernels_experiments.papers.geo100.catalogue import curl_config, list_photos

from .samples import write_photo, yfcc_row


@pytest.fixture
def folder(tmp_path):
    for name in ["beach/01.jpg", "beach/2.JPG", "Ski Resort/3.png", "beach/._01.jpg"]:
        write_photo(tmp_path / "data/images" / name)
    (tmp_path / "data/images/beach/Thumbs.db").touch()
    return tmp_path / "data"


def listed(folder, metadata=()):
    photos, skipped = list_photos(folder, metadata)
    names = {reason: list(map(str, names)) for reason, names in skipped.items() if names}
    return {str(photo.name): photo.text for photo in photos}, names


@pytest.mark.parametrize(
    "table",
    [
        "id,class,text\n01,beach,sand sea\n3,Ski Resort,NA\n4,beach,gone\n",
        "Photos\r\n\r\nText;ID;Class\r\nsand sea;01.jpg;BEACH\r\nNA;3;ski  resort\r\ngone;4;beach",
        "id,class,text\n01,beach,sand sea\n01,beach,sand sea\n3.0,ski resort,NA\n4,beach,",
    ],
)
def test_photos_csv_as_people_save_it(folder, table):
    (folder / "photos.csv").write_text(table)
    texts = {"beach/01": "sand sea", "beach/2": "", "ski resort/3": "NA"}
    assert listed(folder) == (texts, {"missing": ["beach/4"]})


def test_metadata_in_the_folder_may_come_in_parts(folder):
    (folder / "yfcc100m_dataset-0").write_text(yfcc_row(2, "sand,blue+sea"))
    (folder / "yfcc100m_dataset-1").write_text(yfcc_row(3, "snow", columns=25))
    texts = {"beach/01": "", "beach/2": "sand, blue sea", "ski resort/3": "snow"}
    assert listed(folder) == (texts, {})


def test_photo2gps_says_which_photos_belong_and_named_metadata_wins(folder, tmp_path):
    (folder / "photos.csv").write_text("id,class,text\n2,beach,ignored\n")
    (folder / "photo2gps.txt").write_text(
        "beach/2.jpg 36.6 -121.9\r\n\r\nSki Resort/3.jpg\t39.6\t-106.3\nbeach/9.jpg 0 0\n"
    )
    (tmp_path / "elsewhere").write_text(yfcc_row(2, "sand"))
    assert listed(folder, [tmp_path / "elsewhere"]) == (
        {"beach/2": "sand", "ski resort/3": ""},
        {"missing": ["beach/9"], "not in photo2gps.txt": ["beach/01"]},
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "", "has no tags"),
        ("photos.csv", "id,class,txt\n2,beach,a\n", "no column 'text'"),
        ("photos.csv", "id,class,text\n2,beach,a\n2,beach,b\n", "beach/2 has two rows"),
        ("photos.csv", "id,class,text\n2,beach,a\n3,,b\n", "lacks its id or class"),
        ("photo2gps.txt", "beach/2.jpg 1 2\nbeach/3.jpg\n", "line 2 should read"),
        ("photo2gps.txt", "../2.jpg 1 2\n", "line 1 should read"),
        ("photo2gps.txt", "\n", "is empty"),
        ("images/beach/2.png", "", "same class and id"),
    ],
)
def test_bad_folder_is_refused(folder, name, content, message):
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        list_photos(folder, [])


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "web")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.fixture
def curl():
    curl = shutil.which("curl")
    if not curl or b"--rate" not in subprocess.check_output([curl, "--help", "all"]):
        pytest.skip("needs curl 7.84 or later")
    command = [curl, "--disable", "--noproxy", "*", "--silent", "--parallel", "--config", "-"]
    return lambda config: subprocess.run(command, input=config.encode(), timeout=60)


def test_the_mirror_is_asked_again_after_a_429(tmp_path, server, curl, monkeypatch):
    monkeypatch.setattr(yfcc, "MIRROR", server)
    address = "http://a.invalid/1.jpg"
    served = write_photo(tmp_path / "web" / yfcc.mirror_address(address).removeprefix(f"{server}/"))
    (tmp_path / "photo2gps.txt").write_text("beach/1.jpg 0 0\n")
    (tmp_path / "yfcc100m_dataset").write_text(yfcc_row(1, address=address))
    handler = http.server.SimpleHTTPRequestHandler
    answers = iter([lambda request: request.send_error(429), handler.do_GET])
    monkeypatch.setattr(handler, "do_GET", lambda request: next(answers)(request))
    curl(curl_config(tmp_path, [], "mirror")[0])
    assert (tmp_path / "images/beach/1.jpg").read_bytes() == served.read_bytes()


def test_curl_fetches_the_listed_photos(tmp_path, server, curl):
    folder = tmp_path / 'my "café" #1'
    served = [write_photo(tmp_path / f"web/{n}.jpg", (n, 0, 0)) for n in (1, 200)]
    kept = write_photo(folder / "images/beach/5.jpg", (0, 0, 255)).read_bytes()
    (folder / "photo2gps.txt").write_text(
        "ski resort/1.jpg 0 0\n" + "".join(f"beach/{n}.jpg 0 0\n" for n in range(2, 7))
    )
    addresses = [f"{server}/{name}" for name in ("1.jpg", "200.jpg?[1-3]", "gone.jpg")]
    addresses += [served[0].as_uri(), f"{server}/1.jpg"]
    rows = [yfcc_row(n, address=address) for n, address in enumerate(addresses, 1)]
    (folder / "yfcc100m_dataset").write_text("".join(rows))

    config, tally = curl_config(folder, [], "flickr")
    assert tally == {"to fetch": 3, "already there": 1, "without an address": 2}
    curl(config)

    photos, skipped = list_photos(folder, [])
    assert {str(photo.name): photo.path.read_bytes() for photo in photos} == {
        "ski resort/1": served[0].read_bytes(),
        "beach/2": served[1].read_bytes(),
        "beach/5": kept,
    }
    assert [name.id for name in skipped["missing"]] == ["3", "4", "6"]
    assert curl_config(folder, [], "flickr")[1]["to fetch"] == 1


def test_the_corel_script_makes_a_folder_that_the_command_reads(tmp_path):
    clone = tmp_path / "clone"
    for name in ("train_jpeg/1024", "test_jpeg/384001"):
        write_photo(clone / f"{name}.jpeg")
    (clone / "labels").mkdir()
    (clone / "labels/words").write_text("sun\nsea\npalm\n")
    (clone / "labels/training_label").write_text("1024 2 1 \n\n")
    (clone / "labels/test_label").write_text("384001 3\n384001 3\n")
    script = Path(__file__).parents[3] / "examples" / "prepare_corel.py"
    runpy.run_path(script)["prepare"](clone, tmp_path / "data")
    assert listed(tmp_path / "data") == ({"cd001/1024": "sea sun", "cd384/384001": "palm"}, {})
