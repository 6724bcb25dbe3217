"""The package's parts depend on each other in one direction."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "streamdedup"
BASE = {"errors", "model", "settings", "identity", "compiled", "ragged", "fingerprints"}
ENGINE = {"text", "methods", "index", "preparation", "decision", "deduplicator"}
MAY_IMPORT = {
    **dict.fromkeys(BASE, BASE),
    "text": BASE,
    "methods": BASE | {"text"},
    "index": BASE,
    "preparation": BASE | {"index"},
    "decision": BASE | {"methods", "index", "preparation"},
    "deduplicator": BASE | {"methods", "index", "preparation", "decision"},
    "feeds": BASE,
    "monitor": BASE | {"deduplicator", "feeds"},
    "kafka": BASE | ENGINE - {"text", "decision"} | {"feeds", "monitor"},
    "demo": BASE | ENGINE | {"feeds", "monitor", "kafka"},
}
LIBRARY_STAYS_IN = {"rocksdict": {"index"}, "prometheus_client": {"monitor"}, "typer": {"cli"}}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_each_part_imports_only_from_those_beneath_it():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imports_of(path):
            is_free = part in ("cli", "warmup", "__init__", "__main__")
            if top == "streamdedup" and not is_free and rest[0] not in MAY_IMPORT[part] | {part}:
                wrong.append((str(path), rest[0]))
            if part not in LIBRARY_STAYS_IN.get(top, {part}):
                wrong.append((str(path), top))
    assert wrong == []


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
