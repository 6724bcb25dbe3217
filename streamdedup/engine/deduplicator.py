"""The public library: a small interface over the engine."""

import time as wall
from collections.abc import Iterable
from datetime import datetime
from os import PathLike
from typing import Self

from streamdedup.engine.engine import Engine, IndexStats
from streamdedup.errors import InputError
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict

_BATCH = 4096


class Deduplicator:
    """Tells whether each text repeats an earlier one. Use it from one thread at a time.

    >>> with Deduplicator() as dedup:
    ...     first = dedup.check("Marlow Bay port reopens after the storm", id="a")
    ...     dedup.check("MARLOW BAY PORT REOPENS AFTER THE STORM!", id="b").duplicate_of
    'a'

    The index is kept in the directory `state`; with none, it is temporary.
    """

    def __init__(
        self,
        state: str | PathLike[str] | None = None,
        match: MatchSettings | None = None,
        index: IndexSettings | None = None,
    ) -> None:
        self._engine = Engine(state, match, index)

    def check(
        self, text: str, *, id: str | None = None, title: str = "", time: datetime | None = None, scope: str = ""
    ) -> Verdict:
        """Judges one text and, if it is unique, remembers it. `time` defaults to now, and `id` to a running number."""
        now = wall.time()
        milliseconds = int(1000 * min(time.timestamp() if time else now, now))
        id = str(self._engine.last_number + 1) if id is None else id
        return self.check_many([Document(id, text, title, milliseconds, scope)])[0]

    def check_many(self, documents: Iterable[Document]) -> list[Verdict]:
        """As `check` on each in turn, and many times faster."""
        waiting = list(documents)
        for document in waiting:
            if not type(document.id) is type(document.text) is type(document.title) is type(document.scope) is str:
                _require_strings(document)
        verdicts: list[Verdict] = []
        for start in range(0, len(waiting), _BATCH):
            decision = self._engine.decide(self._engine.prepare(waiting[start : start + _BATCH]))
            self._engine.apply(decision.changes, self._engine.position)
            self._engine.sweep()
            verdicts += decision.verdicts
        return verdicts

    def stats(self) -> IndexStats:
        return self._engine.stats()

    def close(self) -> None:
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _require_strings(document: Document) -> None:
    for name in ("id", "text", "title", "scope"):
        value = getattr(document, name)
        if not isinstance(value, str):
            raise InputError(f"a document's {name} must be a string, not {type(value).__name__}")
