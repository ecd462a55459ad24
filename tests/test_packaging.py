"""The files that a release uploads: an sdist, and the wheel built from it."""

import configparser
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from packaging.requirements import Requirement

import contextual_neurons as cn
import dynamic_kernels as dk

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = {
    "contextual_neurons": "contextual_neurons",
    "dynamic_kernels": "dynamic_kernels",
    "experiments": "dynamic_kernels_experiments",
}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy to build in, so that nothing stale from the checkout gets in, and nothing is left."""
    source = tmp_path_factory.mktemp("source")
    for name in [*PACKAGES, ".github", "docs", "tests"]:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for path in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(path, source)
    python("-m", "build", "--no-isolation", "--skip-dependency-check", cwd=source)
    return source


@pytest.fixture(scope="module")
def wheel(source):
    (path,) = source.glob("dist/*.whl")
    return path


def test_the_wheel_holds_every_source_file_and_no_other_package(source, wheel):
    expected = {
        f"{installed}/{path.relative_to(source / folder).as_posix()}"
        for folder, installed in PACKAGES.items()
        for path in (source / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert shipped == expected
    assert {f"{name}/py.typed" for name in PACKAGES.values()} <= shipped
    assert "dynamic_kernels_experiments/benchmarks/devices/klon.sha256" in shipped


def test_twine_accepts_both_files(source):
    report = python("-m", "twine", "--no-color", "check", "--strict", *source.glob("dist/*"))
    assert report.count("PASSED") == 2


def test_the_wheels_command_runs_outside_the_checkout(wheel, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path)
    program = (
        "from importlib.metadata import distribution; import sys;"
        "(script,) = distribution('dynamic-kernels').entry_points; main = script.load();"
        "print(main.__code__.co_filename); sys.exit(main(['--help']))"
    )
    output = python("-c", program, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert output.startswith(str(tmp_path))
    assert "compare" in output


@pytest.fixture(scope="module")
def built(wheel):
    (folder,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith("dist-info"))
    return metadata.PathDistribution(folder)


def addresses(markdown):
    return re.findall(r'(?:href|src)="([^"]*)"', MarkdownIt("js-default").render(markdown))


def test_the_page_on_pypi_names_the_manuals_files_and_the_sdist_holds_them(source, built):
    page, readme = built.metadata["Description"], (ROOT / "README.md").read_text("utf-8")
    absolute = [link for link in addresses(readme) if link.startswith("https://")]
    assert addresses(page) == absolute

    files = {link.partition("#")[0] for link in addresses(readme) if link not in absolute}
    assert "docs/index.md" in files
    assert {name for name in files if f"`{name}`" not in page} == set()
    with tarfile.open(*source.glob("dist/*.tar.gz")) as sdist:
        shipped = {name.partition("/")[2] for name in sdist.getnames()}
    assert files | {"Makefile", "mkdocs.yml", "CHANGELOG.md"} <= shipped
    assert "Download files" in page


def test_with_an_address_every_link_and_picture_on_pypi_leads_to_a_file(source, built, tmp_path):
    address = "https://github.com/Nobody/made-up"
    for name in ("setup.py", "README.md", "LICENSE"):
        shutil.copy(source / name, tmp_path)
    settings = (source / "setup.cfg").read_text("utf-8")
    (tmp_path / "setup.cfg").write_text(re.sub(r"(?m)^url =.*", f"url = {address}", settings))
    for name in PACKAGES:
        (tmp_path / name).mkdir()
    python("setup.py", "--quiet", "egg_info", cwd=tmp_path)
    found = metadata.PathDistribution(next(tmp_path.glob("*.egg-info"))).metadata
    assert "Documentation, https://nobody.github.io/made-up/" in found.get_all("Project-URL")
    own = addresses((ROOT / "README.md").read_text("utf-8"))
    for link, relative in zip(addresses(found["Description"]), own, strict=True):
        if not relative.startswith("https://"):
            kind = "raw" if relative.endswith(".png") else "blob"
            assert link == f"{address}/{kind}/v{built.version}/{relative}"
            assert (source / relative.partition("#")[0]).is_file()
    assert any(link.endswith(".png") for link in own)


def test_the_extra_cli_is_light_and_experiments_includes_it(built):
    def brought_by(extra):
        required = map(Requirement, built.requires)
        place = {"extra": extra, "sys_platform": "linux", "python_version": "3.11"}
        return {
            f"{r.name}{sorted(r.extras) or ''}"
            for r in required
            if not r.marker or r.marker.evaluate(place)
        }

    heavy = {"keras-hub", "numba", "statsmodels"}
    assert "vtk" in brought_by("cli") and not heavy & brought_by("cli")
    assert heavy | {"dynamic-kernels['cli']"} <= brought_by("experiments")


def test_pypi_installs_by_name_and_the_readme_from_a_clone(built):
    def installed(page):
        return set(re.findall(r'pip install "?([^\s["]+)', page))

    assert installed(built.metadata["Description"]) == {built.name}
    assert installed((ROOT / "README.md").read_text("utf-8")) == {"."}
    assert "clone" not in built.metadata["Description"]


@pytest.mark.parametrize(
    ("system", "machine", "expected"),
    [
        ("linux", "x86_64", True),
        ("linux", "aarch64", True),
        ("darwin", "arm64", True),
        ("win32", "AMD64", True),
        ("win32", "ARM64", True),
        ("darwin", "x86_64", False),
        ("linux", "ppc64le", False),
        ("freebsd14", "amd64", False),
    ],
)
def test_tensorflow_is_required_where_it_has_wheels(built, system, machine, expected):
    place = {"sys_platform": system, "platform_machine": machine, "extra": ""}
    required = map(Requirement, built.requires)
    names = {each.name for each in required if not each.marker or each.marker.evaluate(place)}
    assert "keras" in names
    assert ("tensorflow" in names) == expected
    (tensorflow,) = (
        r for r in map(Requirement, built.requires) if r.name == "tensorflow" and not r.extras
    )
    assert not tensorflow.marker.evaluate({**place, "python_version": "3.15"})


@pytest.fixture
def config():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    return config


def test_the_citation_names_this_version(config):
    lines = (ROOT / "CITATION.cff").read_text(encoding="utf-8").splitlines()
    assert f"version: {config['metadata']['version']}" in lines
    assert dk.__version__ == cn.__version__ == config["metadata"]["version"]
