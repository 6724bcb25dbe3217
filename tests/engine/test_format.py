"""Format 1, as released. A failure here means that stored indexes would no longer match: that needs a new format."""

import hashlib
import json
from pathlib import Path

import pytest

from streamdedup import Deduplicator, Document, MatchSettings
from streamdedup.index.changes import Changes

RELEASED = Path(__file__).with_name("format_1.json")
METHODS = ["hybrid", "simhash", "sentences", "exact"]
TEXTS = [
    ("柳溪大橋今日通車", "柳溪大橋全長３５００米，總投資十二億元，不收過橋費。我国同类桥梁中，它的跨度排名第三。" * 3),
    ("Dam reopens | Upland Post", "The dam reopened after 11 months. Repairs cost $4.2 mln, the U.S. firm said. " * 6),
    ("", "Плотина снова открыта (фото) เขื่อน 🎣"),
]
DOCUMENTS = [
    Document(f"id-{n}", text, title, 1_700_000_000_000, "tenant", f"news:0:{n}")
    for n, (title, text) in enumerate(TEXTS)
]


def stored_by(method):
    """The changelog record of the documents, and a digest of every entry of a state directory that holds them."""
    with Deduplicator(match=MatchSettings(method=method)) as dedup:
        changes = dedup.decide(DOCUMENTS)[1]
        dedup.apply(changes)
        entries = dedup._index.store.items_between(b"", b"\xff" * 9, 1000)
        dedup._index.file_recent()
        entries += dedup._index.store.items_between(b"", b"\xff" * 9, 1000)
    return {"changelog": changes.encode(1 << 20)[0].hex(), "state": hashlib.sha256(repr(entries).encode()).hexdigest()}


@pytest.mark.parametrize("method", METHODS)
def test_what_is_stored_is_what_was_released(method):
    assert stored_by(method) == json.loads(RELEASED.read_text())[method]


@pytest.mark.parametrize("method", METHODS)
def test_a_released_changelog_restores(method):
    with Deduplicator(match=MatchSettings(method=method)) as dedup:
        dedup.apply(Changes.decode([bytes.fromhex(json.loads(RELEASED.read_text())[method]["changelog"])]))
        assert [verdict.original_source for verdict in dedup.check_many(DOCUMENTS)] == [d.source for d in DOCUMENTS]
