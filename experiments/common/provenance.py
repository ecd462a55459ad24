"""What a reader needs to cite a result: the command, the versions, and the paper."""

import contextlib
import json
import os
import platform
import shlex
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

PROGRAM = "dynamic-kernels"
MANIFEST = "experiment.json"

_KERNELS = (
    'Vander Mijnsbrugge, Ongenae and Van Hoecke, "Context-aware deep learning with dynamically '
    'assembled weight matrices", Information Fusion, 2023 '
    "(https://doi.org/10.1016/j.inffus.2023.101908)"
)
_NEURONS = (
    'Huk, "Notes on the generalized backpropagation algorithm for contextual neural networks with '
    'conditional aggregation functions", Journal of Intelligent & Fuzzy Systems, 2017 '
    "(https://doi.org/10.3233/JIFS-169134)"
)
PAPERS = {
    "artificial": f"Tables 1 to 3 of {_KERNELS}",
    "covid": f"Tables 4 and 5 of {_KERNELS}",
    "geo100": f"Tables 6 to 9 of {_KERNELS}",
    "uci": f"the experiment of {_NEURONS}",
}


def record(arguments: Sequence[str]) -> dict[str, Any]:
    """Return this command's entry in a folder's `history`."""
    versions = {name: metadata.version(name) for name in (PROGRAM, "keras")}
    if keras := sys.modules.get("keras"):
        backend = keras.backend.backend()
        versions[backend] = sys.modules[backend].__version__
    versions["python"] = platform.python_version()
    return {"command": shlex.join([PROGRAM, *map(os.fspath, arguments)]), "versions": versions}


def saved(folder: Path) -> Mapping[str, Any]:
    """Return the folder's manifest, or nothing if it has none that can be read."""
    with contextlib.suppress(OSError, ValueError):
        return json.loads((folder / MANIFEST).read_text("utf-8"))
    return {}


def remarks(folder: Path) -> list[str]:
    """Return the paragraphs that open the report of a folder."""
    manifest = saved(folder)
    options, found = manifest.get("options", {}), []
    if paper := PAPERS.get(manifest.get("command", "")):
        found.append(f"This reruns {paper}.")
    if options.get("quick"):
        found.append("This is a quick run, with little training: do not cite its figures.")
    if options.get("recipe") == "tuned":
        found.append("The training is our own tuned recipe. For the paper's, pass --recipe paper.")
    for entry in manifest.get("history", ()):
        versions = ", ".join(f"{name} {number}" for name, number in entry["versions"].items())
        found.append(f"Made by: {entry['command']} ({versions})")
    return found
