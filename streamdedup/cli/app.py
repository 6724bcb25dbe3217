"""The `streamdedup` command and its help. Each command imports what is slow to load only once it runs."""

import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from streamdedup.cli.explain import explain
from streamdedup.cli.operator import correct, doctor, forget, redrive, release, seed
from streamdedup.cli.options import groups_of, settings_of, with_options
from streamdedup.cli.run import console, demo, run
from streamdedup.cli.scan import compare, evaluate, idf, scan
from streamdedup.errors import SettingsError, StreamdedupError

COMMANDS = demo, run, scan, console, compare, evaluate, doctor, seed, explain, forget, correct, release, redrive, idf

# The flags that most users need. `--help` shows them first, in this order.
MAIN_FLAGS = {
    "run": "bootstrap-servers input state text-field scope-field key-field window strictness api-port config",
    "scan": "unique-out report state text-field id-field time-field scope-field key-field window strictness",
}

# A test parses each of these.
EXAMPLES = {
    "streamdedup": ["demo", "scan dump.jsonl --report report.html", "run -b localhost:9092 -i news --state state"],
    "demo": ["demo", "demo --serve"],
    "run": [
        "run -b localhost:9092 -i news --state state",
        "run -b localhost:9092 -i news --scope-field tenant --window 30d",
        "run --config streamdedup.toml",
    ],
    "scan": [
        "scan dump.jsonl.gz > verdicts.jsonl",
        "scan dump.csv --text-field story --unique-out clean.csv",
        "scan today.jsonl --state state --report report.html",
        "scan drafts.jsonl --state state --read-only",
        "scan dump.jsonl --stories events --stories-out stories.jsonl",
    ],
    "console": ["console --state state", "console --state state --api-write-token-file write-token"],
    "compare": ['compare "Dam reopens today" "Dam will not reopen today"', "compare first.html second.html --json"],
    "evaluate": [
        "evaluate pairs.csv --report mistakes.html",
        "evaluate pairs.xlsx --earlier-field wire --later-field ours --label-field ok",
    ],
    "doctor": ["doctor -b localhost:9092 -i news"],
    "seed": ["seed archive.jsonl -b localhost:9092"],
    "explain": ["explain story-17 -b localhost:9092 -i news"],
    "forget": ["forget story-17 -b localhost:9092", "forget story-17 --scope customer-7 --dry-run -b localhost:9092"],
    "correct": ["correct story-17 --as unique -b localhost:9092", "correct story-17 --undo -b localhost:9092"],
    "release": ["release story-17 -b localhost:9092 -i news"],
    "redrive": ["redrive -b localhost:9092 -i news"],
    "idf": ["idf dump.jsonl > idf.txt"],
}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("streamdedup", version("streamdedup"))
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Route each message of a Kafka feed to `unique` or `duplicate`, exactly once.

    Every setting is also a STREAMDEDUP_* variable and a key of the --config file.
    """


def build_app() -> typer.Typer:
    app = typer.Typer(cls=PlainGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(epilog=examples_of("streamdedup"))(_root)
    groups = {group for command in COMMANDS for group in groups_of(command).values()}
    known = [setting for group in groups for setting in settings_of(group)]
    for command in COMMANDS:
        app.command(cls=PlainCommand, epilog=examples_of(command.__name__))(with_options(command, known))
    return app


def main() -> None:
    try:
        build_app()(prog_name="streamdedup")
    except StreamdedupError as error:
        print(f"streamdedup: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SettingsError) else 1)


def examples_of(command: str) -> str:
    """Returns the text that ends a command's help."""
    return "\n".join(["Examples:", *(f"streamdedup {example}" for example in EXAMPLES[command])])


class PlainCommand(TyperCommand):
    """A command whose help shows its main flags first."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters = _without_types(super().get_params(ctx))
        places = {f"--{flag}": place for place, flag in enumerate(MAIN_FLAGS.get(self.name or "", "").split())}
        if not places:
            return parameters
        for option in parameters:
            if option.param_type_name == "option":  # Typer prints the options of no panel first.
                option.rich_help_panel = None if option.opts[0] in places else option.rich_help_panel or "More options"
        return sorted(parameters, key=lambda each: places.get(each.opts[0], len(places)))


class PlainGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


def _without_types(parameters: list[Any]) -> list[Any]:
    """Hides the `<bool>` and `<list[Path]>` that Typer prints beside parameters, and has no setting for."""
    for parameter in parameters:
        if parameter.param_type_name == "argument" or parameter.is_flag:
            parameter.display_type_rich = lambda ctx: None
    return parameters
