"""Where the records are in a file that is one JSON object: in a list somewhere inside it, or in its columns."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from streamdedup.feeds.files.base import with_paths_changed
from streamdedup.feeds.records import fields
from streamdedup.feeds.settings import FeedSettings

_DEEPEST_LIST = 4
_ITEMS_SAMPLED = 20


class ItemList(NamedTuple):
    """A list of records at `path` in a wrapper. In `settings`, the field paths start at an item.

    `is_named` says that the user's text field leads through this list.
    """

    items: list[Any]
    path: tuple[str, ...]
    settings: FeedSettings
    is_named: bool


def item_lists(wrapper: dict[str, Any], settings: FeedSettings) -> list[ItemList]:
    """Returns the lists of records in an object such as `{"hits": {"hits": [...]}}`, the likeliest first.

    An object that is a record itself has none, whatever comments or paragraphs it holds.
    """
    ranked = []
    for path, items, parents in _lists_of_objects(wrapper):
        item_settings = _relative_to(path, settings)
        is_named = item_settings.text_field != settings.text_field
        around = list(zip(parents, path, strict=True))
        if not is_named and any(_has_own_text(parent, step, settings) for parent, step in around):
            continue
        item = fields.layout_of(_field_names(items), item_settings)
        has_identity = bool(item.title or item.id)
        if not has_identity and any(_holds_paragraphs(parent, step, is_named, settings) for parent, step in around):
            continue
        if is_named or item.text or item.title:
            ranked.append(((is_named, bool(item.text), len(items)), ItemList(items, path, item_settings, is_named)))
    ranked.sort(key=lambda entry: entry[0], reverse=True)
    return [item_list for _, item_list in ranked]


def _lists_of_objects(value: dict[str, Any], depth: int = 1) -> Iterator[tuple[tuple[str, ...], list[Any], list[Any]]]:
    """Yields each list's path, its items, and the objects that the path leads through."""
    for name, child in value.items():
        if isinstance(child, list) and child and isinstance(child[0], dict):
            yield (name,), child, [value]
        elif isinstance(child, dict) and depth < _DEEPEST_LIST:
            for path, items, parents in _lists_of_objects(child, depth + 1):
                yield (name, *path), items, [value, *parents]


def _relative_to(list_path: tuple[str, ...], settings: FeedSettings) -> FeedSettings:
    """With the list at `hits.hits`, the path `hits.hits._source.content` becomes `_source.content`."""
    prefix = [fields.plain(step) for step in ".".join(list_path).split(".")]

    def shorten(path: str) -> str:
        steps = path.split(".")
        rest = steps[len(prefix) :]
        leads_through = [fields.plain(step) for step in steps[: len(prefix)]] == prefix
        # A number picks one item, as in `images.0.caption`.
        return ".".join(rest) if leads_through and rest and not rest[0].isdecimal() else path

    return with_paths_changed(settings, shorten)


def _field_names(items: list[Any]) -> set[str]:
    """Returns the names in the first items, and in the objects that these hold."""
    names: set[str] = set()
    for item in items[:_ITEMS_SAMPLED]:
        if isinstance(item, dict):
            names.update(item, *(child for child in item.values() if isinstance(child, dict)))
    return names


def _has_own_text(parent: dict[str, Any], step: str, settings: FeedSettings) -> bool:
    """Whether `parent` has a text in a field other than `step`. A feed's description is not one."""
    paths = fields.layout_of(parent.keys() - set(fields.LESSER_TEXT), settings).text
    return any(fields.follow(parent, path) for path in paths if path != step)


def _holds_paragraphs(parent: dict[str, Any], step: str, is_named: bool, settings: FeedSettings) -> bool:
    """Whether `parent` is one story, given that the items under `step` have neither a title nor an id."""
    layout = fields.layout_of(parent, settings)
    return bool(layout.title or step in layout.text or (is_named and layout.id))


def table_rows(table: dict[str, Any], settings: FeedSettings) -> Iterator[dict[str, Any]] | None:
    """Returns the rows of a table that is laid out by columns or keyed by row, as data frames are. Else None."""
    names, rows = table.get("columns"), table.get("data")
    if _is_list_of(names, str) and _is_list_of(rows, list):
        return (dict(zip(table["columns"], row, strict=False)) for row in table["data"])

    columns: dict[str, Any] = {name: column for name, column in table.items() if isinstance(column, list | dict)}
    if not columns:
        return None
    layout = fields.layout_of(table, settings)
    text_name = next(iter(layout.text or layout.title), None)
    if text_name is None:
        is_keyed_by_row = len(columns) == len(table) > 1 and all(
            isinstance(row, dict) and fields.layout_of(row, settings).text
            for row in islice(table.values(), _ITEMS_SAMPLED)
        )
        return iter(table.values()) if is_keyed_by_row else None
    if text_name not in columns:
        return None

    keys = _row_keys(columns[text_name])
    columns = {name: column for name, column in columns.items() if _row_keys(column) == keys}
    is_numbered = isinstance(keys, list) and all(key.isdecimal() for key in keys)
    # A lone list is one text's paragraphs. A table has an id or a title for each of them, or nothing but columns.
    has_labels = any(name in columns for name in (*layout.id, *layout.title) if name != text_name)
    is_all_columns = len(columns) == len(table) > 1
    if is_numbered or (len(keys) > 1 and (has_labels or is_all_columns)):
        return ({name: column[key] for name, column in columns.items()} for key in keys)
    return None


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _row_keys(column: list[Any] | dict[str, Any]) -> range | list[str]:
    return range(len(column)) if isinstance(column, list) else list(column)
