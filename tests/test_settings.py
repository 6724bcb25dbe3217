"""Where settings come from, what a wrong one says, and what `--help` shows."""

import json
import os
import re
import shlex

import pytest
import typer

from streamdedup.cli.app import COMMANDS, build_app
from tests.scan.commands import streamdedup


def test_a_flag_beats_a_variable_which_beats_the_file(tmp_path):
    (tmp_path / "settings.toml").write_text('method = "simhash"\nweights = "equal"\ndistance = 1\n')
    pair = ["compare", "port reopens", "port reopens", "--config", tmp_path / "settings.toml"]
    assert "at most 1" in streamdedup(*pair).stdout
    assert "at most 2" in streamdedup(*pair, STREAMDEDUP_DISTANCE="2").stdout
    assert "at most 4" in streamdedup(*pair, "-k", "4", STREAMDEDUP_DISTANCE="2").stdout


@pytest.mark.parametrize(
    ("arguments", "variables", "said"),
    [
        (["scan", os.devnull], {"STREAMDEDUP_METOD": "exact"}, "did you mean STREAMDEDUP_METHOD?"),
        (["scan", os.devnull, "--method", "fuzzy"], {}, "one of hybrid, simhash"),
        (["scan", os.devnull, "--window", "a week"], {}, "not a duration"),
        (["scan", os.devnull, "--distance", "-1"], {}, "from 0 to 32"),
        (["scan", os.devnull, "--config", "missing.toml"], {}, "cannot read missing.toml"),
        (["compare", "a", "b", "--method", "simhash", "-k", "20"], {}, "candidates for each message"),
    ],
)
def test_a_wrong_setting_is_one_line(arguments, variables, said):
    done = streamdedup(*arguments, **variables)
    assert (done.status, done.stderr.count("\n")) == (2, 1)
    assert said in done.stderr


def test_a_pattern_keeps_its_commas_and_spaces_from_every_source(tmp_path):
    pattern = r" seen \d{1,3} times"
    (tmp_path / "settings.toml").write_text(f"ignore-pattern = ['{pattern}']")
    pair = ["compare", "port reopens seen 5 times", "port reopens seen 120 times", "--method", "exact", "--json"]
    runs = [
        streamdedup(*pair, "--ignore-pattern", pattern),
        streamdedup(*pair, STREAMDEDUP_IGNORE_PATTERN=pattern),
        streamdedup(*pair, "--config", tmp_path / "settings.toml"),
    ]
    assert [json.loads(done.stdout)["verdict"] for done in runs] == ["duplicate"] * 3


def test_the_variables_that_kubernetes_injects_are_ignored():
    injected = {"STREAMDEDUP_PORT": "tcp://127.0.0.1:9464", "STREAMDEDUP_SERVICE_HOST": "127.0.0.1"}
    assert streamdedup("compare", "a", "b", **injected).status == 0


def test_version():
    assert re.match(r"streamdedup \d+\.\d", streamdedup("--version").stdout)


@pytest.mark.parametrize("command", ["", *(command.__name__ for command in COMMANDS)])
def test_help_shows_no_python_type_and_ends_with_examples_that_parse(command):
    shown = streamdedup(*command.split(), "--help").stdout
    assert not re.search(r"<(bool|str|int|list|path)", shown, re.IGNORECASE)
    examples = [line for line in shown.partition("Examples:")[2].splitlines() if line.strip()]
    assert examples
    commands = typer.main.get_command(build_app()).commands
    for example in examples:
        _, name, *arguments = shlex.split(example.partition(">")[0])
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize("command", ["run", "scan"])
def test_help_shows_ten_main_flags_before_the_rest(command):
    first_panel = streamdedup(command, "--help").stdout.partition("─ Options")[2].partition("╰")[0]
    flags = [line.split()[1] for line in first_panel.splitlines() if line.startswith("│ --")]
    assert (len(flags), "--text-field" in flags, "--window" in flags) == (10, True, True)
