"""The shape of the experiments package, as CONTRIBUTING.md draws it."""

import ast
import graphlib
from pathlib import Path

from dynamic_kernels_experiments import cli

ROOT = Path(cli.__file__).parent
SOURCES = {
    path.relative_to(ROOT).with_suffix(""): path.read_text("utf-8") for path in ROOT.rglob("*.py")
}


def imports(module):
    for node in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = module.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                yield next(p for p in (base / alias.name, base, base / "__init__") if p in SOURCES)


def test_no_cycle_and_no_folder_imports_another_commands():
    graph = {module: set(imports(module)) for module in SOURCES}
    graphlib.TopologicalSorter(graph).prepare()
    commands = {module.parent for module in SOURCES if module.name == "command"}
    assert len(commands) == len(cli.COMMANDS)
    for module, imported in graph.items():
        if module.name != "cli":
            reached = {folder for other in imported for folder in other.parents} & commands
            assert reached <= set(module.parents), module
