"""The `streamdedup` command. Each command's module imports what is slow to load only once it runs."""

import importlib
import sys
from typing import Annotated

import typer

from streamdedup.cli.help import PlainCommand, PlainGroup, examples_of
from streamdedup.cli.options import groups_of, with_options
from streamdedup.cli.sources import settings_of
from streamdedup.errors import SettingsError, StreamdedupError

# Each is the function of that name in the module of that name.
COMMANDS = (
    "demo",
    "run",
    "scan",
    "compare",
    "evaluate",
    "doctor",
    "seed",
    "explain",
    "forget",
    "release",
    "redrive",
    "idf",
)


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
    commands = [getattr(importlib.import_module(f"streamdedup.cli.{name}"), name) for name in COMMANDS]
    groups = {group for command in commands for group in groups_of(command).values()}
    known = [setting for group in groups for setting in settings_of(group)]
    for command in commands:
        app.command(cls=PlainCommand, epilog=examples_of(command.__name__))(with_options(command, known))
    return app


def main() -> None:
    try:
        build_app()(prog_name="streamdedup")
    except StreamdedupError as error:
        print(f"streamdedup: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, SettingsError) else 1)
