"""What to tell a user whose record has no text where we looked."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from streamdedup.feeds.records import fields
from streamdedup.feeds.records.fields import Layout
from streamdedup.feeds.settings import FeedSettings

_PARAGRAPH_LENGTH = 200
_SENTENCE_LENGTH = 40
_SHORTEST_SUGGESTED = 20
_DEEPEST = 8
_LONGEST_PATH_SHOWN = 200
# An item of a list that has one of these is a record of its own, and not a paragraph.
_RECORD_FIELDS = {fields.plain(name) for name in (*fields.ID, *fields.URL, *fields.TITLE)}


class _Prose(NamedTuple):
    path: str
    length: int
    is_in_list_of_records: bool


def has_paragraph_elsewhere(record: dict[str, Any], layout: Layout) -> bool:
    """Returns whether a paragraph's worth of text lies at any one path but the title's, whole or in sentences."""
    lengths: Counter[str] = Counter()
    for prose in _prose_beside_title(record, layout):
        if prose.length >= _SENTENCE_LENGTH:
            lengths[prose.path] += prose.length
    return any(length >= _PARAGRAPH_LENGTH for length in lengths.values())


def why_no_text(record: dict[str, Any], layout: Layout, settings: FeedSettings) -> str:
    """Returns a dead letter's reason, which names the path with the most prose. It quotes field names only."""
    if layout.text:
        problem = f"no text: {' and '.join(layout.text)} is empty or is not text"
    else:
        problem = f"no field {' or '.join(settings.text_field) or 'text'}"
    reason = f"{problem}; the record has: {fields.list_names(record)}"

    lengths: Counter[tuple[str, bool]] = Counter()
    for prose in _prose_beside_title(record, layout):
        if prose.length >= _SHORTEST_SUGGESTED and prose.path.isprintable() and len(prose.path) < _LONGEST_PATH_SHOWN:
            lengths[prose.path, prose.is_in_list_of_records] += prose.length
    if not lengths:
        return reason if layout.text else f"{reason}; name the right one with --text-field"
    [((path, is_in_list_of_records), _)] = lengths.most_common(1)
    option = f"--text-field {shlex.quote(path)}"
    if is_in_list_of_records:
        return (
            f"{reason}; it holds a list of records: if it is a whole JSON file, try {option}, "
            "and if it is a line or a Kafka message, send each record as one of its own"
        )
    return f"{reason}; try {option}"


def _prose_beside_title(record: dict[str, Any], layout: Layout) -> Iterator[_Prose]:
    for name, value in record.items():
        if name not in layout.title:
            yield from _prose_in(value, name, 0, is_in_list_of_records=False)


def _prose_in(value: Any, path: str, depth: int, is_in_list_of_records: bool) -> Iterator[_Prose]:
    if depth > _DEEPEST:
        return
    if isinstance(value, str) and (" " in value or not value.isascii()):
        yield _Prose(path, len(value), is_in_list_of_records)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _prose_in(inner, f"{path}.{name}", depth + 1, is_in_list_of_records)
    elif isinstance(value, list):
        are_records = is_in_list_of_records or (len(value) > 1 and _is_record(value[0]))
        for item in value:
            yield from _prose_in(item, path, depth + 1, are_records)


def _is_record(item: Any) -> bool:
    return isinstance(item, dict) and any(fields.plain(name) in _RECORD_FIELDS for name in item)
