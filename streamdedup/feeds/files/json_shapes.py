"""Where the records are in a file that is one JSON object: in a list somewhere inside it, or in its columns."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from streamdedup.feeds.files.base import with_paths_changed
from streamdedup.feeds.records import alerts, fields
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
    if alerts.is_notification(wrapper):
        return []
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
        if isinstance(child, list) and any(isinstance(item, dict) for item in child[:_ITEMS_SAMPLED]):
            yield (name,), child, [value]
        elif isinstance(child, dict) and depth < _DEEPEST_LIST:
            for path, items, parents in _lists_of_objects(child, depth + 1):
                yield (name, *path), items, [value, *parents]


def _relative_to(list_path: tuple[str, ...], settings: FeedSettings) -> FeedSettings:
    """Returns settings whose paths start at an item.

    With the list at `hits.hits`, the path `hits.hits._source.content` becomes `_source.content`.
    """
    if not list_path:
        return settings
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


def table_rows(table: dict[str, Any], settings: FeedSettings) -> ItemList | None:
    """Returns the rows of a table as data frames write it, which may lie in a field such as `data`. Else None."""
    places: list[tuple[tuple[str, ...], dict[str, Any]]] = [((), table)]
    places += [
        ((name,), child)
        for name, child in islice(table.items(), _ITEMS_SAMPLED)
        if isinstance(child, dict) and not _has_own_text(table, name, settings)
    ]
    for path, value in places:
        row_settings = _relative_to(path, settings)
        rows = _split_rows(value) or _keyed_rows(value, row_settings) or _rows_of_columns(value, row_settings)
        if rows:
            return ItemList(rows, (), row_settings, is_named=False)
    return None


def _split_rows(table: dict[str, Any]) -> list[Any]:
    """Returns the rows of `{"columns": ["id", "text"], "data": [[1, "..."], [2, "..."]]}`."""
    if _is_list_of(table.get("columns"), str) and _is_list_of(table.get("data"), list):
        return [dict(zip(table["columns"], row, strict=False)) for row in table["data"]]
    return []


def _keyed_rows(table: dict[str, Any], settings: FeedSettings) -> list[Any]:
    """Returns the rows of `{"0": {"text": "..."}, "1": {"text": "..."}}`."""
    rows = list(table.values())
    if len(rows) < 2 or not _is_list_of(rows, dict) or fields.layout_of(table, settings).text:
        return []
    return rows if all(fields.layout_of(row, settings).text for row in rows[:_ITEMS_SAMPLED]) else []


def _rows_of_columns(table: dict[str, Any], settings: FeedSettings) -> list[Any]:
    """Returns the rows of `{"id": [1, 2], "text": ["...", "..."]}`, and for `{"text": {"0": "...", "1": "..."}}`."""
    layout = fields.layout_of(table, settings)
    text_name = next(iter(layout.text or layout.title), "")
    texts = table.get(text_name)
    columns: dict[str, Any]
    if isinstance(texts, dict):
        columns = {
            name: cells for name, cells in table.items() if isinstance(cells, dict) and cells.keys() == texts.keys()
        }
    elif isinstance(texts, list):
        columns = {name: cells for name, cells in table.items() if isinstance(cells, list)}
    else:
        return []

    # A lone list is one text's paragraphs. A table has ids, or a title for each text, or nothing but columns.
    is_numbered = isinstance(texts, dict) and all(key.isdecimal() for key in texts)
    has_ids = any(len(columns.get(name, ())) > 1 for name in layout.id)
    matching = [name for name, cells in columns.items() if name != text_name and len(cells) == len(texts) > 1]
    has_titles = any(name in matching for name in layout.title)
    is_all_columns = bool(matching) and len(matching) + 1 == len(table)
    if not (is_numbered or has_ids or has_titles or is_all_columns):
        return []
    if isinstance(texts, dict):
        return [{name: cells[key] for name, cells in columns.items()} for key in texts]
    return [dict(zip(columns, row, strict=True)) for row in zip_longest(*columns.values())]


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)
