"""Turns a command's settings-class parameters into Typer options."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

import typer

from streamdedup.cli.sources import Setting, Sources, settings_of

Command = Callable[..., None]

_CONFIG = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A TOML file of settings.")]


def groups_of(command: Command) -> dict[str, type]:
    """Returns the parameters of `command` that are settings classes."""
    hints = typing.get_type_hints(command)
    return {name: hint for name, hint in hints.items() if isinstance(hint, type) and dataclasses.is_dataclass(hint)}


def with_options(command: Command, known: Collection[Setting]) -> Command:
    """Wraps `command` so that Typer sees one option for each field of its settings classes.

    The first line of a class's docstring titles its help panel. `known` holds every command's settings, so that one
    configuration file can serve them all.
    """
    groups = groups_of(command)
    signature = inspect.signature(command, eval_str=True)
    parameters = [parameter for name, parameter in signature.parameters.items() if name not in groups]
    setting_names = {}
    for group in groups.values():
        panel = (group.__doc__ or "").splitlines()[0]
        for setting in settings_of(group):
            identifier = "setting_" + setting.name.replace("-", "_")
            setting_names[identifier] = setting.name
            parameters.append(_keyword(identifier, _option(setting, panel)))
    parameters.append(_keyword("config", _CONFIG))

    @functools.wraps(command)
    def invoke(config: Path | None, **arguments: Any) -> None:
        flags = {name: arguments.pop(identifier) for identifier, name in setting_names.items()}
        sources = Sources(config, known)
        command(**arguments, **{name: sources.build(group, flags) for name, group in groups.items()})

    invoke.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return invoke


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _option(setting: Setting, panel: str) -> Any:
    """Returns a setting's Typer annotation.

    Flags arrive as text, or None when absent, so that every source is converted and reported in one way.
    """
    is_switch = setting.kind is bool
    flag = f"--{setting.name}/--no-{setting.name}" if is_switch and setting.default else f"--{setting.name}"
    spellings = [flag, setting.option.short] if setting.option.short else [flag]
    help_text = setting.option.help
    if setting.choices:
        help_text += f" One of: {', '.join(map(str, setting.choices))}."
    option = typer.Option(
        *spellings,
        help=help_text,
        metavar=None if is_switch else _metavar(setting),
        show_default=_shown_default(setting) or False,
        rich_help_panel=panel,
    )
    if is_switch:
        return Annotated[bool | None, option]
    if setting.is_list or setting.is_table:
        return Annotated[list[str] | None, option]
    return Annotated[str | None, option]


def _metavar(setting: Setting) -> str:
    if setting.option.metavar:
        return setting.option.metavar
    if setting.choices:
        return "CHOICE"
    if setting.is_table:
        return "NAME=VALUE"
    return {int: "N", float: "N", Path: "PATH"}.get(setting.kind, "TEXT")


def _shown_default(setting: Setting) -> str:
    if setting.option.shown_default:
        return setting.option.shown_default
    if setting.is_table or setting.kind is bool or setting.default is None:
        return ""
    return ", ".join(setting.default) if setting.is_list else str(setting.default)
