"""Raw records in, documents out."""

import time
from collections.abc import Sequence

import msgspec

from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord, Rejection


class RecordReader:
    def __init__(self, settings: FeedSettings) -> None:
        self.future_times = 0

    def read(self, raws: Sequence[RawRecord]) -> list[Document | Rejection]:
        now = int(time.time() * 1000)
        return [self._read(raw, now) for raw in raws]

    def close(self) -> None:
        pass

    def _read(self, raw: RawRecord, now: int) -> Document | Rejection:
        try:
            record = msgspec.json.decode(raw.value) if raw.value[:1] == b"{" else {"text": raw.value.decode()}
        except ValueError:
            return Rejection(raw.source, "malformed", "not valid JSON")
        name, text, title = (str(record.get(field) or "") for field in ("id", "text", "title"))
        if not (text + title).strip():
            return Rejection(name or raw.source, "no-text", "no text")
        when = None if raw.timestamp is None else min(raw.timestamp, now)
        return Document(name or raw.source, text, title, when, "", raw.source)
