"""Splits a row into its two messages and its label, by the names of its columns."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamdedup.errors import InputError, SettingsError
from streamdedup.feeds.records.fields import follow, list_names, plain
from streamdedup.scan.evaluation.labels import LABEL_COLUMNS

Fields = dict[str, Any]

# A column belongs to one side if its name starts or ends with one of these, and the other side has its twin.
_SIDE_MARKERS = (
    *(("earlier", "later"), ("first", "second"), ("left", "right"), ("old", "new"), ("before", "after")),
    *(("original", "copy"), ("original", "candidate"), ("original", "repost"), ("source", "target")),
    *(("a", "b"), ("1", "2"), ("0", "1"), ("x", "y")),
)
# Data sets of pairs use these for what a feed calls `text`. The empty name is a column that is only a marker.
_NAMES_FOR_TEXT = {"", "sentence", "question", "message", "document", "doc", "article", "post", "文本", "句子"}


class SplitRow(NamedTuple):
    earlier: Fields
    later: Fields
    label: object


@dataclass(frozen=True)
class PairColumns:
    """The paths that the user named. Whichever is None is looked for."""

    earlier: str | None = None
    later: str | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        if (self.earlier is None) != (self.later is None):
            raise SettingsError("give both --earlier-field and --later-field, or neither")

    @property
    def label_names(self) -> tuple[str, ...]:
        return (self.label,) if self.label else LABEL_COLUMNS

    def split(self, row: Fields) -> SplitRow:
        """Raises InputError if the row lacks a part."""
        if self.earlier and self.later:
            sides = [_as_fields("", _required(row, path)) for path in (self.earlier, self.later)]
        else:
            sides = [{}, {}]
            for field, columns in _twin_columns(tuple(row)).items():
                for side, column in zip(sides, columns, strict=True):
                    side.update(_as_fields(field, row[column]))
        if not sides[0]:
            raise InputError(
                f"no two columns such as text_a and text_b among: {list_names(row)}; "
                "name them with --earlier-field and --later-field"
            )
        return SplitRow(sides[0], sides[1], self._label_of(row))

    def _label_of(self, row: Fields) -> object:
        if self.label:
            return follow(row, self.label)
        columns = {plain(name): name for name in row}
        for name in map(plain, LABEL_COLUMNS):
            if name in columns:
                return row[columns[name]]
        raise InputError(f"no label among: {list_names(row)}; name its column with --label-field")


def _required(row: Fields, path: str) -> Any:
    value = follow(row, path)
    if value is None:
        raise InputError(f"no {path} among: {list_names(row)}")
    return value


def _as_fields(field: str, value: Any) -> Fields:
    """A side's text may be a whole record, as in `{"a": {"title": ..., "text": ...}}`."""
    if field not in _NAMES_FOR_TEXT:
        return {field: value}
    return value if isinstance(value, dict) else {"text": value}


@functools.lru_cache(maxsize=64)
def _twin_columns(names: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    """Returns the two columns of each field: for `Title A` and `Title B`, the field is `title`."""
    columns = {plain(name): name for name in names}
    twins: dict[str, tuple[str, str]] = {}
    for earlier, later in _SIDE_MARKERS:
        for name, column in columns.items():
            candidates = []
            if name.endswith(earlier):
                field = name.removesuffix(earlier)
                candidates.append((field, field + later))
            if name.startswith(earlier):
                field = name.removeprefix(earlier)
                candidates.append((field, later + field))
            for field, twin in candidates:
                if twin in columns:
                    twins.setdefault(field.strip("."), (column, columns[twin]))
    # Columns named only `a` and `b` beside `text_a` and `text_b` must not take the text's place.
    return dict(sorted(twins.items(), key=lambda entry: entry[0] not in _NAMES_FOR_TEXT))
