"""Every example in the README, the manual and the docstrings runs."""

import ast
import doctest
import re
import runpy
import shlex
import textwrap
from pathlib import Path

import keras
import pytest
from dynamic_kernels_experiments.cli import build_parser

import dynamic_kernels as dk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def fenced(text, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", text, re.M | re.S)
    return [textwrap.dedent(block) for block in found]


def blocks(page, language):
    return fenced(page.read_text("utf-8"), language)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=[str(p.relative_to(ROOT)) for p in pages])


@pytest.mark.slow
@pages_with("python")
def test_python_examples(page, tmp_path, monkeypatch):
    """On PyTorch those that say so, and otherwise all the others."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(dk.Surrogate.__init__.__kwdefaults__, "steps", 400)  # for the time
    namespace = {"__name__": "example"}
    for block in blocks(page, "python"):
        if block.startswith("# on PyTorch") == (keras.backend.backend() == "torch"):
            exec(compile(block, str(page), "exec"), namespace)


@pytest.mark.slow
def test_the_heat_equation_is_learned_from_its_residual():
    after_adam, after_both = runpy.run_path(str(ROOT / "examples/heat_equation.py"))["errors"]
    assert after_both < min(0.01, after_adam / 3)


def test_the_manual_stays_short():
    readme, *manual = (len(page.read_text("utf-8").split()) for page in PAGES)
    assert readme < 750 and sum(manual) < 16_500


def test_every_documented_command_parses():
    shell = "\n".join(block for page in PAGES for block in blocks(page, "bash"))
    commands = re.findall(r"^(?:\w+=\S+ )*dynamic-kernels (.*)", shell.replace("\\\n", " "), re.M)
    assert commands
    for command in commands:
        words = shlex.split(re.split(r" [|>&;]", command)[0], comments=True)
        assert build_parser().parse_args(words).command == words[0]


def docstrings_with_examples():
    """From the source, so that those of methods and private modules count too."""
    for package in ("dynamic_kernels", "contextual_neurons"):
        for path in sorted((ROOT / package).rglob("*.py")):
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
                text = documented and ast.get_docstring(node) or ""
                if ">>>" in text or "```python" in text:
                    name = getattr(node, "name", "")
                    yield pytest.param(text, id=f"{path.relative_to(ROOT)}:{name}")


@pytest.mark.parametrize("docstring", list(docstrings_with_examples()))
def test_docstring_examples(docstring, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for block in fenced(docstring, "python"):
        if ">>>" not in block:
            exec(block, namespace)
    # A closing fence would read as expected output.
    unfenced = re.sub(r"^ *```\w*$", "", docstring, flags=re.M)
    examples = doctest.DocTestParser().get_doctest(unfenced, namespace, "docstring", None, None)
    assert doctest.DocTestRunner(verbose=False).run(examples).failed == 0
