"""What setup.cfg cannot say: the page for PyPI, and the installed name of `experiments`."""

import re
from pathlib import Path

from setuptools import find_packages, setup

INSTALL_FROM_PYPI = """## Install

With Python 3.11 or later:

```bash
pip install dynamic-kernels                  # the layers
pip install "dynamic-kernels[experiments]"   # also the dynamic-kernels command
dynamic-kernels artificial --quick           # a short experiment, with no data to download
```

That installs TensorFlow. The layers also run on [JAX and PyTorch](docs/index.md#install).

The manual comes with the source: unpack the `.tar.gz` file under **Download files** on this page.
Paths such as `docs/index.md` are in that folder, and `make test` runs the tests there.

"""


def page_for_pypi() -> str:
    """The README for a reader who has no clone, and for whom a relative link leads nowhere."""
    readme = Path("README.md").read_text(encoding="utf-8")
    page = re.sub(r"(?ms)^## Install\n.*?(?=^## )", INSTALL_FROM_PYPI, readme)
    return re.sub(r"!?\[([^][]+)\]\((?!https://)([^)#]+)[^)]*\)", r"\1 (`\2`)", page)


libraries = find_packages(include=["dynamic_kernels*", "contextual_neurons*"])
experiments = [f"dynamic_kernels_{name}" for name in find_packages(include=["experiments*"])]

setup(
    long_description=page_for_pypi(),
    packages=libraries + experiments,
    package_dir={
        "dynamic_kernels": "dynamic_kernels",
        "contextual_neurons": "contextual_neurons",
        # A name that cannot clash with another project's.
        "dynamic_kernels_experiments": "experiments",
    },
)
