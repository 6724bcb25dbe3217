"""The package's parts depend on each other in one direction."""

import ast
import graphlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "streamdedup"
# Each part may import from those before it.
PARTS = [
    *["errors", "model", "settings", "formats", "compat", "kernels", "text", "methods", "index", "stories"],
    *["decisions", "feeds", "engine"],
    *["web", "scan", "monitor", "api", "kafka", "service", "ops", "demo", "warmup", "cli", "__init__", "__main__"],
]
KNOWS_NOTHING_OF = {
    "index": {"text", "methods"},
    "feeds": {"index", "stories"},
    "kafka": {"text", "methods", "index", "stories", "engine", "feeds", "scan"},
}
LIBRARY_STAYS_IN = {"rocksdict": {"index"}, "prometheus_client": {"monitor"}, "typer": {"cli"}}
MODULES = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imports_of(path):
    """Dotted names, which may go on past the module to a name in it."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_part_imports_only_from_those_before_it():
    wrong = []
    for module, path in MODULES.items():
        part = module.split(".")[1]
        allowed = set(PARTS[: PARTS.index(part) + 1]) - KNOWS_NOTHING_OF.get(part, set())
        for name in imports_of(path):
            library, *rest = name.split(".")
            if library == "streamdedup" and rest and rest[0] not in allowed:
                wrong.append((module, name))
            if part not in LIBRARY_STAYS_IN.get(library, {part}):
                wrong.append((module, name))
    assert wrong == []


def test_no_modules_import_each_other_in_a_circle():
    imports = {module: set(imports_of(path)) & MODULES.keys() for module, path in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(MODULES)


@pytest.mark.parametrize("command", ["", "run", "scan"])
def test_help_loads_no_heavy_library(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "streamdedup", *command.split(), "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    loaded = {line.rsplit("|", 1)[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"numpy", "numba", "rocksdict", "confluent_kafka", "resiliparse", "prometheus_client"}


def test_a_wheel_would_hold_every_file_of_the_package():
    """The tests run on an editable install, which would hide one that is left out."""
    settings = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["tool"]["setuptools"]
    patterns = ["*.py", *settings["package-data"]["*"]]
    files = [path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    assert [
        path for path in files if not (any(map(path.match, patterns)) and path.with_name("__init__.py").exists())
    ] == []
