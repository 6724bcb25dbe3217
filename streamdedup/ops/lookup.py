"""Finds indexed documents by reading an app's changelog. That needs no index on disk, and no matching settings."""

from collections.abc import Collection
from dataclasses import dataclass

from streamdedup.engine import identifiers
from streamdedup.index.changes import Changes
from streamdedup.service.browse import locate
from streamdedup.service.state.changelog import CHANGES, FORGET, Changelog, decode_numbers


@dataclass(frozen=True)
class IndexEntry:
    """A document in a shard's index. `number` is its key there.

    `id_keys` are the index keys that the engine made from its id and scope. Format 1 has none.
    """

    number: int
    id: str
    source: str
    id_keys: Collection[int]

    @property
    def knows_scope(self) -> bool:
        return any(self.id_keys)

    def has_scope(self, scope: str) -> bool:
        return int(identifiers.key_of(self.id, scope)[0]) in self.id_keys

    @property
    def was_seeded(self) -> bool:
        return locate(self.source) is None


def find_entries(changelog: Changelog, wanted: Collection[str]) -> list[IndexEntry]:
    """Returns the documents whose id or source is `wanted`, oldest first. Some may have expired since the last trim."""
    found: dict[int, IndexEntry] = {}
    for record in changelog.read(changelog.start(), changelog.end(stable=True)):
        forgotten: Collection[int] = ()
        if record.kind == CHANGES:
            changes = Changes.decode([record.value])
            forgotten = changes.forgotten
            for row, (number, name, source) in enumerate(changes.documents()):
                if name in wanted or source in wanted:
                    found[number] = IndexEntry(number, name, source, _id_keys(changes, row))
        elif record.kind == FORGET:
            forgotten = decode_numbers([record.value])
        for number in forgotten:
            found.pop(number, None)
    return list(found.values())


def _id_keys(changes: Changes, row: int) -> list[int]:
    # A record of format 1 lacks the byte that names its format.
    return changes.keys[row, -identifiers.KEY_COUNT :].tolist() if changes.records[row][7] == 2 else []
