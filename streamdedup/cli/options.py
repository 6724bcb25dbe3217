"""Turns the fields of a command's settings classes into options.

A value comes from a flag, else a `STREAMDEDUP_*` variable, else the TOML file.
"""

import dataclasses
import difflib
import functools
import inspect
import os
import re
import tomllib
import types
import typing
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import typer

from streamdedup.errors import SettingsError
from streamdedup.settings import OptionSpec

PREFIX = "STREAMDEDUP_"
# Kubernetes sets these for every Service whose name starts with ours.
_SERVICE_LINK = re.compile(r"SERVICE_(HOST|PORT)|PORT_\d+_(TCP|UDP)")

Command = Callable[..., None]

_CONFIG = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A TOML file of settings.")]


@dataclass(frozen=True)
class Setting:
    """One field of a settings class. `kind` is its type without the `| None`."""

    field: str
    kind: Any
    default: Any
    option: OptionSpec

    @property
    def name(self) -> str:
        return self.option.name or self.field.replace("_", "-")

    @property
    def is_list(self) -> bool:
        return typing.get_origin(self.kind) is tuple

    @property
    def is_table(self) -> bool:
        return typing.get_origin(self.kind) in (dict, Mapping)

    @property
    def choices(self) -> tuple[Any, ...]:
        return typing.get_args(self.kind) if typing.get_origin(self.kind) is Literal else ()

    def convert(self, value: Any, origin: str) -> Any:
        """Returns the typed value of what a user wrote at `origin`. Raises SettingsError.

        A list is also cut at commas, unless it has a `parse` function, which is given each item whole. A table
        is a list of NAME=VALUE items.
        """
        if not self.is_list:
            return self._convert_one(value, origin)
        if isinstance(value, dict):
            value = [f"{name}={item}" for name, items in _flatten(value) for item in _as_list(items)]
        items = _as_list(value)
        if self.option.parse:
            return tuple(self._convert_one(item, origin) for item in items)
        return tuple(part.strip() for item in items for part in str(item).split(",") if part.strip())

    def _convert_one(self, value: Any, origin: str) -> Any:
        if self.option.parse:
            try:
                return self.option.parse(str(value))
            except SettingsError as error:
                raise SettingsError(f"{origin}: {error}") from None
        if self.kind is Path:
            return Path(str(value)).expanduser()
        if self.kind is str:
            return str(value)
        try:
            return msgspec.convert(value, self.kind, strict=False)
        except msgspec.ValidationError:
            kinds = {int: "a whole number", float: "a number", bool: "true or false"}
            wanted = kinds.get(self.kind) or "one of " + ", ".join(map(str, self.choices))
            raise SettingsError(f"{origin}: {value!r} is not {wanted}") from None


def settings_of(group: type) -> list[Setting]:
    """Returns the fields of a settings class that are offered to users, inherited ones included."""
    hints = typing.get_type_hints(group)
    return [
        Setting(field.name, _without_none(hints[field.name]), field.default, field.metadata["option"])
        for field in dataclasses.fields(group)
        if "option" in field.metadata
    ]


class Sources:
    """The variables and the TOML file. A name that no command knows is refused, so that a typo cannot go unseen."""

    def __init__(self, config: Path | None, known: Collection[Setting]) -> None:
        self._variables = dict(_read_variables())
        config_variable = self._variables.pop("config", None)
        self._config = config or (Path(config_variable) if config_variable else None)
        self._file = _read_toml(self._config) if self._config else {}
        names = {setting.name for setting in known}
        tables = tuple(f"{setting.name}-" for setting in known if setting.is_table)
        self._table_variables = {name for name in self._variables.keys() - names if name.startswith(tables)}
        if unknown := self._variables.keys() - names - self._table_variables:
            name = min(unknown)
            raise SettingsError(f"unknown variable {_variable(name)}{_suggest(name, names, _variable)}")
        if unknown := self._file.keys() - names:
            name = min(unknown)
            raise SettingsError(f"{self._config}: unknown setting {name!r}{_suggest(name, names, repr)}")

    def build(self, group: type, flags: Mapping[str, Any]) -> Any:
        """Returns an instance of the settings class `group`. A flag that was not given is None in `flags`."""
        values = {}
        for setting in settings_of(group):
            name, flag = setting.name, flags.get(setting.name)
            if setting.is_table:
                values[setting.field] = self._merge_table(name, flag or ())
            elif flag is not None:
                values[setting.field] = setting.convert(flag, f"--{name}")
            elif name in self._variables:
                values[setting.field] = setting.convert(self._variables[name], _variable(name))
            elif name in self._file:
                values[setting.field] = setting.convert(self._file[name], f"{self._config}: {name}")
        return group(**values)

    def _merge_table(self, name: str, pairs: Collection[str]) -> dict[str, str]:
        """Merges a table's entries from all three sources. They may be secrets, so no error here quotes one."""
        written = self._file.get(name, {})
        if not isinstance(written, dict):
            raise SettingsError(f"{self._config}: {name} must be a table, [{name}]")
        table = {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in _flatten(written)}
        for variable in self._table_variables:
            if variable.startswith(f"{name}-"):
                table[variable.removeprefix(f"{name}-").replace("-", ".")] = self._variables[variable]
        for pair in pairs:
            key, equals, value = pair.partition("=")
            if not equals:
                raise SettingsError(f"--{name} takes NAME=VALUE")
            table[key.strip()] = value
        return table


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _without_none(hint: Any) -> Any:
    if typing.get_origin(hint) in (types.UnionType, typing.Union):
        return next(member for member in typing.get_args(hint) if member is not type(None))
    return hint


def _variable(name: str) -> str:
    return PREFIX + name.upper().replace("-", "_")


def _suggest(name: str, names: Collection[str], spell: Callable[[str], str]) -> str:
    close = difflib.get_close_matches(name, names, n=1)
    return f"; did you mean {spell(close[0])}?" if close else ""


def _read_variables() -> Iterator[tuple[str, str]]:
    for variable, value in os.environ.items():
        is_link = _SERVICE_LINK.search(variable) or (variable.endswith("_PORT") and "://" in value)
        if variable.startswith(PREFIX) and value and not is_link:
            yield variable.removeprefix(PREFIX).lower().replace("_", "-"), value


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"cannot read {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SettingsError(f"{path} is not valid TOML: {error}") from None
    return {name.replace("_", "-"): value for name, value in written.items()}


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields dotted names and their values. TOML reads an unquoted `sasl.username` as nested tables."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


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
