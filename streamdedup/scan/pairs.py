"""Reads labelled rows, in any format that `scan` reads: pairs for `evaluate`, and corrections for `scan`."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from streamdedup.decisions.corrections import Correction
from streamdedup.decisions.entries import Choice
from streamdedup.errors import InputError, SettingsError
from streamdedup.feeds.files.base import RecordBatch, as_record
from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.fields import OUTLET, follow, list_names, plain
from streamdedup.feeds.records.values import as_label, as_name
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord, Rejection

# In order of preference.
LABEL_COLUMNS = (
    *("label", "is_duplicate", "is_dup", "is_copy", "is_same", "gold_label", "gold", "expected", "truth"),
    *("duplicate", "same", "match", "verdict", "relation", "class", "标签", "是否重复"),
)

Fields = dict[str, Any]

# A column belongs to one side if its name starts or ends with one of these, and the other side has its twin.
_SIDE_MARKERS = (
    *(("earlier", "later"), ("first", "second"), ("left", "right"), ("old", "new"), ("before", "after")),
    *(("original", "copy"), ("original", "candidate"), ("original", "repost"), ("source", "target")),
    *(("a", "b"), ("1", "2"), ("0", "1"), ("x", "y")),
)
# Data sets of pairs use these for what a feed calls `text`. The empty name is a column that is only a marker.
_NAMES_FOR_TEXT = {"", "sentence", "question", "message", "document", "doc", "article", "post", "文本", "句子"}

_TIME_FIELDS = ("time", "timestamp", "date", "published", "publishedat", "createdat")
_LONGEST_LABEL_SHOWN = 40


class Label(Enum):
    """How the later message of a pair stands to the earlier one."""

    COPY = "copy"
    DIFFERENT = "different"
    UPDATE = "update"
    UNLABELLED = "unlabelled"


_SPELLINGS = {
    Label.COPY: """
        copy duplicate dup dupe nearduplicate same exact identical repost match positive yes y true t 1 1.0
        是 重复 相同 转载
    """,
    Label.DIFFERENT: """
        different diff distinct unique new unrelated lookalike notduplicate nonduplicate notaduplicate notcopy
        notacopy notsame nomatch nonmatch negative no n false f 0 0.0 否 不重复 不同
    """,
    Label.UPDATE: "update updated correction 更新",
    Label.UNLABELLED: "deadletter unlabelled unlabeled unjudged unsure unknown skip ? n/a na nan null none",
}
_LABELS = {spelling: label for label, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def _parse_label(value: object, source: str, choices: str) -> Label:
    """Returns a label, in any letter case. Raises InputError, which offers `choices`, for an unknown one."""
    text = "" if value is None else str(value).strip()
    if not text:
        return Label.UNLABELLED
    # -1 means "different" in some data sets, and "unlabelled" in others.
    if plain(text) not in _LABELS or text.startswith("-1"):
        raise InputError(
            f"{source}: the label {text[:_LONGEST_LABEL_SHOWN]!r} has no known meaning; "
            f"write {choices}, or leave it empty"
        )
    return _LABELS[plain(text)]


def _labelled_files(paths: Sequence[Path], label_names: tuple[str, ...], feed: FeedSettings) -> InputFiles:
    # A table's header, and a wrapper's list, are found by the text field. Here the label's column serves as that.
    return InputFiles(paths, replace(feed, text_field=label_names, scope_field=()))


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
    """Returns a column as fields. A text may be a whole record, as in `{"a": {"title": ..., "text": ...}}`."""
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


class LabelledPair(NamedTuple):
    earlier: Document
    later: Document
    label: Label


class _Row(NamedTuple):
    source: str
    sides: SplitRow
    label: Label


class PairReader:
    """Reads pairs, and counts the rows that it leaves out: those with no label, and those that it cannot read."""

    def __init__(self, paths: Sequence[Path], columns: PairColumns, feed: FeedSettings) -> None:
        self._unlabelled = self._unreadable = 0
        self.first_problem = ""
        self._columns = columns
        # Exported corrections have an `outlet`.
        self._feed = replace(feed, scope_field=(), outlet_field=feed.outlet_field or ("outlet", *OUTLET))
        self._files = _labelled_files(paths, columns.label_names, feed)
        self.paths = self._files.paths

    def batches(self) -> Iterator[list[LabelledPair]]:
        """Raises InputError at a file that cannot be read, or at a label that has no known meaning."""
        with RecordReader(self._feed, quiet=True) as reader:
            for batch in self._record_batches():
                yield self._read_sides(list(self._labelled_rows(batch)), reader)

    def describe_left_out(self) -> list[str]:
        lines = []
        if self._unlabelled:
            lines.append(f"{self._unlabelled:,} left out with no label")
        if self._unreadable:
            lines.append(f"{self._unreadable:,} left out as unreadable, first at {self.first_problem}")
        return lines

    def _record_batches(self) -> Iterator[RecordBatch]:
        try:
            yield from self._files.batches()
        except InputError as error:
            # Advice about the text field is here about the label's, and a file of plain lines holds no pairs.
            message = str(error).replace("--text-field", "--label-field").partition(", or use --format text")[0]
            raise InputError(message) from None

    def _labelled_rows(self, batch: RecordBatch) -> Iterator[_Row]:
        for number, item in enumerate(batch.items):
            if isinstance(item, Rejection):
                self._note_unreadable(item.id, item.reason)
                continue
            try:
                sides = self._columns.split(batch.record(number))
            except InputError as error:
                self._note_unreadable(item.source, str(error))
                continue
            label = _parse_label(sides.label, item.source, "copy, different or update")
            if label is Label.UNLABELLED:
                self._unlabelled += 1
            else:
                yield _Row(item.source, sides, label)

    def _read_sides(self, rows: list[_Row], reader: RecordReader) -> list[LabelledPair]:
        records: list[RawRecord] = []
        for source, sides, _ in rows:
            records += [as_record(sides.earlier, f"{source} (earlier)"), as_record(sides.later, f"{source} (later)")]
        readings = reader.read(records, "json", self._with_time_field(rows))

        pairs = []
        for row, earlier, later in zip(rows, readings[::2], readings[1::2], strict=True):
            if isinstance(earlier, Rejection):
                self._note_unreadable(row.source, f"in the earlier message, {earlier.reason}")
            elif isinstance(later, Rejection):
                self._note_unreadable(row.source, f"in the later message, {later.reason}")
            else:
                pairs.append(LabelledPair(earlier, later, row.label))
        return pairs

    def _with_time_field(self, rows: list[_Row]) -> FeedSettings:
        """Returns the settings to read these rows by.

        The time between two messages is evidence, so a column that plainly holds it is used unasked.
        """
        if self._feed.time_field:
            return self._feed
        names = {plain(name) for row in rows for name in row.sides.earlier}
        return replace(self._feed, time_field=tuple(name for name in _TIME_FIELDS if name in names))

    def _note_unreadable(self, source: str, reason: str) -> None:
        self._unreadable += 1
        self.first_problem = self.first_problem or f"{source}: {reason}"


class Corrections:
    """The rows of a `--corrections` file. Each is due at the first message with its `id`.

    A row may narrow that by a `scope`, or by a `source` such as `dump.jsonl:17`. Of two rows that name the same, the
    later counts. The constructor raises InputError at a row that cannot be read.
    """

    def __init__(self, paths: Sequence[Path], feed: FeedSettings) -> None:
        self.rows: dict[tuple[str, str, str], Choice] = {}  # By id, scope and source.
        files = _labelled_files(paths, ("verdict", *LABEL_COLUMNS), FeedSettings(charset=feed.charset))
        try:
            for batch in files.batches():
                for number, item in enumerate(batch.items):
                    if isinstance(item, Rejection):
                        raise InputError(f"{item.id}: {item.reason}")
                    self._add(batch.record(number), item.source)
        except InputError as error:
            raise InputError(f"--corrections: {str(error).partition('; name the column')[0]}") from None
        self.ids = frozenset(id for id, _, _ in self.rows)
        self._unmet = dict.fromkeys(self.rows)

    def take_due(self, documents: Sequence[Document]) -> dict[Correction, Document]:
        """Returns the corrections for one record's documents. No later record gets the same rows."""
        due, met = {}, set()
        for document in documents:
            for name in itertools.product([document.id], ["", document.scope], ["", document.source]):
                if name in self._unmet:
                    due[document] = Correction(document.id, document.scope, self.rows[name], document.source)
                    met.add(name)
        for name in met:
            del self._unmet[name]
        return {correction: document for document, correction in due.items()}

    def unmet_ids(self) -> list[str]:
        return [id for id, _, _ in self._unmet]

    def _add(self, row: Fields, place: str) -> None:
        columns = {plain(name): value for name, value in row.items()}
        column = next((name for name in map(plain, ("verdict", *LABEL_COLUMNS)) if name in columns), None)
        if column is None or "id" not in columns:
            raise InputError(f"{place}: a row needs an id and a verdict, and this has: {list_names(row)}")
        label = _parse_label(columns[column], place, "unique or duplicate")
        id, scope, source = as_name(columns["id"]), as_label(columns.get("scope")), as_name(columns.get("source"))
        if label is not Label.UNLABELLED:
            self.rows[id, scope, source] = "duplicate" if label is Label.COPY else "unique"
