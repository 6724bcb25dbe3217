"""The package as `pip install .` leaves it. Building takes a minute, so only `make test-wheel` runs this."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.process import ROOT


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "__pycache__", "build"))
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    subprocess.run(
        [folder / "venv/bin/pip", "install", "--quiet", source], env=os.environ | {"PYTHONSAFEPATH": "1"}, check=True
    )
    shutil.rmtree(source)
    return folder / "venv/bin/streamdedup"


@pytest.mark.parametrize(
    "arguments",
    [
        ["demo"],
        ["scan", "--stories", "events", "--state", "state", "--report", "report.html", "feed.jsonl"],
        *(["scan", "--method", method, "feed.jsonl"] for method in ("simhash", "sentences", "exact")),
    ],
    ids=" ".join,
)
def test_its_first_start_compiles_nothing(command, tmp_path, arguments):
    texts = ("The ferry to Skerry runs again from today.", "青川地铁四号线今日开通") * 2
    (tmp_path / "feed.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    variables = {**os.environ, "PYTHONPATH": "", "NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    done = subprocess.run([command, *arguments], cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and "duplicate" in done.stdout, done.stderr
    assert not list(tmp_path.rglob("*.nbi"))
