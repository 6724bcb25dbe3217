"""Where settings come from, and what a wrong one says."""

import os
import subprocess
import sys

import pytest


def streamdedup(*arguments, **variables):
    command = [sys.executable, "-m", "streamdedup", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"COLUMNS": "200"} | variables)


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path):
    (tmp_path / "settings.toml").write_text('method = "simhash"\ndistance = 1\n')
    pair = ["compare", "port reopens", "port reopens", "--config", tmp_path / "settings.toml"]
    assert "at most 1" in streamdedup(*pair).stdout
    assert "at most 2" in streamdedup(*pair, STREAMDEDUP_DISTANCE="2").stdout
    assert "at most 4" in streamdedup(*pair, "-k", "4", STREAMDEDUP_DISTANCE="2").stdout


@pytest.mark.parametrize(
    ("arguments", "variables", "said"),
    [
        ([], {"STREAMDEDUP_METOD": "exact"}, "did you mean STREAMDEDUP_METHOD?"),
        (["--method", "fuzzy"], {}, "one of hybrid, simhash"),
        (["--window", "a week"], {}, "not a duration"),
        (["--distance", "-1"], {}, "from 0 to 32"),
        (["--method", "simhash", "-k", "20"], {}, "candidates for each message"),
        (["--config", "missing.toml"], {}, "cannot read missing.toml"),
    ],
)
def test_a_wrong_setting_is_one_line(arguments, variables, said):
    done = streamdedup("scan", os.devnull, *arguments, **variables)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert said in done.stderr


def test_the_variables_that_kubernetes_injects_are_ignored():
    injected = {"STREAMDEDUP_PORT": "tcp://127.0.0.1:9464", "STREAMDEDUP_SERVICE_HOST": "127.0.0.1"}
    assert streamdedup("compare", "a", "b", **injected).returncode == 0


def test_version():
    assert streamdedup("--version").stdout.startswith("streamdedup 1.")
