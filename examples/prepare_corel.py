"""Lay out a clone of corel-5k for `geo100`: python examples/prepare_corel.py CLONE DIR"""

import shutil
import sys
from pathlib import Path

import pandas as pd


def prepare(clone: Path, folder: Path) -> None:
    """Copy each labelled photo under the number of its CD, and write `photos.csv`."""
    words = (clone / "labels" / "words").read_text().split()
    folders = ("train_jpeg", "test_jpeg")
    if not (files := {path.stem: path for f in folders for path in (clone / f).glob("*.jpeg")}):
        sys.exit(f"{clone} has no photos in {' or '.join(folders)}")
    rows = {}
    for part in ("training_label", "test_label"):
        for line in filter(str.strip, (clone / "labels" / part).read_text().splitlines()):
            photo, *numbers = line.split()
            label = f"cd{int(photo) // 1000:03}"
            rows[photo] = photo, label, " ".join(words[int(number) - 1] for number in numbers)
            if photo in files:
                (folder / "images" / label).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(files[photo], folder / "images" / label / f"{photo}.jpg")
    table = pd.DataFrame(rows.values(), columns=["id", "class", "text"])
    table.to_csv(folder / "photos.csv", index=False)


if __name__ == "__main__":
    prepare(*map(Path, sys.argv[1:3]))
