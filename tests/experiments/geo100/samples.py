"""Small folders of photos, and their metadata, written on the spot."""

import numpy as np
from PIL import Image

COLOURS = {"beach": (230, 200, 90), "forest": (20, 120, 40), "ski_resort": (220, 220, 250)}
TAGS = {"beach": "sand", "forest": "moss", "ski_resort": "snow"}
WORDS = ["sand", "moss", "snow", "holiday", "beach", "ski"]


def write_photo(path, colour=(0, 0, 0), mode="RGB", **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (12, 8), colour).convert(mode).save(path, **options)
    return path


def write_vectors(path, width):
    rows = np.random.default_rng(width).normal(size=(len(WORDS), width))
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(WORDS, rows, strict=True)]
    path.write_text("\n".join(lines) + "\n")
    return path


def write_folder(folder, each=10):
    """Three classes that both colour and tags tell apart. Ids are 100, 101, ..., 200, ..."""
    rows = ["id,class,text"]
    for hundreds, (label, colour) in enumerate(COLOURS.items(), 1):
        for i in range(each):
            number = 100 * hundreds + i
            write_photo(folder / f"images/{label}/{number}.jpg", tuple(c - 2 * i for c in colour))
            rows.append(f"{number},{label},{TAGS[label]} {label}{' holiday' * (i % 2)}")
    (folder / "photos.csv").write_text("\n".join(rows) + "\n")
    return folder


def yfcc_row(number, tags="", address="", columns=23):
    cells = [f"cell{i}" for i in range(23)]
    cells[0], cells[8], cells[14] = str(number), tags, address
    if columns == 25:
        cells = ["7", cells[0], "d41d8cd98f", *cells[1:]]
    return "\t".join(cells) + "\n"
