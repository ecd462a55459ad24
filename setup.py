"""What setup.cfg cannot say: the page for PyPI, and the installed name of `experiments`."""

import configparser
import re
from pathlib import Path

from setuptools import find_packages, setup

config = configparser.ConfigParser()
config.read("setup.cfg", encoding="utf-8")
ADDRESS, TAG = config["metadata"]["url"].rstrip("/"), "v" + config["metadata"]["version"]

WITHOUT_ADDRESS = """
The manual comes with the source: unpack the `.tar.gz` file under **Download files** on this page.
Paths such as `docs/index.md` are in that folder.
"""


def absolute(link: re.Match[str]) -> str:
    """A relative link leads nowhere on PyPI. Without an address, it becomes a path in the sdist."""
    picture, text, path, anchor = link.groups()
    if not ADDRESS:
        return f"{text} (`{path}`)"
    return f"{picture}[{text}]({ADDRESS}/{'raw' if picture else 'blob'}/{TAG}/{path}{anchor})"


def page_for_pypi() -> str:
    """The README for a reader who has no clone."""
    page = Path("README.md").read_text(encoding="utf-8").replace("In a clone, with", "With")
    page = re.sub(r'pip install ("?)\.', r"pip install \1dynamic-kernels", page)
    page = re.sub(r"(?m)^make .*\n", "", page)
    page = re.sub(r"(!?)\[([^][]+)\]\((?!https://)([^)#]+)([^)]*)\)", absolute, page)
    return page if ADDRESS else page + WITHOUT_ADDRESS


def project_urls() -> dict[str, str]:
    if not ADDRESS:
        return {}
    owner, name = ADDRESS.split("/")[-2:]
    manual = f"https://{owner.lower()}.github.io/{name}/"
    return {"Documentation": manual, "Changelog": f"{ADDRESS}/blob/{TAG}/CHANGELOG.md"}


libraries = find_packages(include=["dynamic_kernels*", "contextual_neurons*"])
experiments = [f"dynamic_kernels_{name}" for name in find_packages(include=["experiments*"])]

setup(
    long_description=page_for_pypi(),
    project_urls=project_urls(),
    packages=libraries + experiments,
    package_dir={
        "dynamic_kernels": "dynamic_kernels",
        "contextual_neurons": "contextual_neurons",
        # A name that cannot clash with another project's.
        "dynamic_kernels_experiments": "experiments",
    },
)
