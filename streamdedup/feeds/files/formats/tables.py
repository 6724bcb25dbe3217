"""What CSV files and workbooks share: finding the header row, and turning each row under it into a record."""

from collections.abc import Iterable, Sequence

from streamdedup.errors import InputError
from streamdedup.feeds.files.base import Item, as_record
from streamdedup.feeds.records import fields
from streamdedup.feeds.rejections import MALFORMED
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Rejection

# A title, notes and empty rows may stand above the header.
ROWS_SEARCHED = 50


def columns_used(names: Sequence[str], settings: FeedSettings) -> set[str]:
    """Returns the columns that would be read under this header: none, unless one holds the text or the title."""
    layout = fields.layout_of(names, settings)
    if {*layout.text, *layout.title}.isdisjoint(names):
        return set()
    return {*layout.text, *layout.title, *layout.id, *layout.time, *layout.scope}.intersection(names)


def find_header(rows: Sequence[Sequence[str]], settings: FeedSettings) -> int | None:
    """Returns the index of the first of the rows that name the most columns we would read."""
    counts = [len(columns_used(row, settings)) for row in rows[:ROWS_SEARCHED]]
    return counts.index(max(counts)) if any(counts) else None


def no_header_error(
    file_name: str, rows: Iterable[Sequence[str]], settings: FeedSettings, hint: str = ""
) -> InputError:
    filled_rows = [[cell for cell in row if cell] for row in rows]
    likeliest = max(filled_rows, key=len, default=[])
    wanted = " or ".join(settings.text_field) or "text"
    return InputError(
        f"{file_name}: no header row has a column {wanted}; the first full row has: {fields.list_names(likeliest)}; "
        f"name the column with --text-field{hint}"
    )


class HeaderRow:
    """The column names in row `index` of a table's first rows. Raises InputError if the table cannot be read so."""

    def __init__(self, rows: Sequence[list[str]], index: int, place: str, settings: FeedSettings) -> None:
        self.names = rows[index]
        used = columns_used(self.names, settings)
        for column in used:
            if self.names.count(column) > 1:
                raise InputError(f"{place}:{index + 1}: two columns are named {column}; rename one")
        first_cells = [next(filter(None, row), "") for row in rows]
        is_named_downwards = len(columns_used(first_cells, settings)) > len(used)
        if is_named_downwards and len(self.names) > 1 and first_cells[index] in used:
            raise InputError(
                f"{place} has its field names down the first column; transpose it, so each row is a message"
            )

    def record(self, cells: list[str], source: str) -> Item | None:
        """Returns None for a blank row, and for the header where it is repeated."""
        width = len(self.names)
        if not any(cells) or self._is_repeated(cells):
            return None
        if any(cells[width:]):
            reason = f"the row has {len(cells)} cells and the header {width}; is a separator unquoted?"
            return Rejection(source, MALFORMED, reason)
        cells = cells + [""] * (width - len(cells))
        return as_record({name: cell for name, cell in zip(self.names, cells, strict=False) if name or cell}, source)

    def _is_repeated(self, cells: list[str]) -> bool:
        if len(cells) != len(self.names):
            return False
        return all(cell.lower() == name.lower() for cell, name in zip(cells, self.names, strict=True))
