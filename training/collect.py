"""Writes training/rows.csv.gz from labelled streams. Run it after any change to the signals or the word lists.

    python -m training.collect FOLDER

streams.py says what FOLDER holds. A row has a pair's label and signals, and no text.
"""

import random
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdedup import Document, MatchSettings
from streamdedup.kernels.jit import Array
from streamdedup.methods.base import Pairs
from streamdedup.methods.hybrid import evidence
from streamdedup.methods.hybrid.forest import Forest, Model
from streamdedup.methods.hybrid.history import VIEW, Feed, History, look
from streamdedup.methods.hybrid.method import Hybrid
from training import made_up_feeds
from training.cases import read_cases
from training.edits import ARTICLE_EDITS, BRIEF_EDITS, Editor
from training.end_to_end import verdicts_of
from training.fit import Rows, write_rows
from training.streams import OWN_LABELS, Label, Stream, kind_of, read_streams

_FITTED_LABELS = ("copy", "distinct", "update")
_MOST_UNRELATED = 2500  # For each stream; those most like an earlier record.
_PAIRS_FOR_EACH_EDIT = 30
_GAPS = (None, 1200, 1200, 8000, 40_000, 200_000)  # Seconds, of which a made-up pair gets one.
_START = 1_700_000_000_000
_DAY = 86_400_000
# With this model, only what the rules call a copy is withheld, so the rows do not depend on the last fit.
_UNFITTED = Model(["novel"], *[Forest.of([[[0], [0], [0, 0]]])] * 3, np.zeros(3))
_METHOD = Hybrid(MatchSettings())


class Example(NamedTuple):
    """A pair, and where its label came from: see `Rows`."""

    earlier: Document
    later: Document
    label: str
    origin: str


def labelled_examples(stream: Stream, labels: dict[str, Label], origin: str) -> Iterator[Example]:
    by_id = {document.id: document for document in stream.documents}
    for id, (label, nearest) in labels.items():
        if label in _FITTED_LABELS and id in by_id and nearest in by_id:
            yield Example(by_id[nearest], by_id[id], label, origin)


def found_examples(stream: Stream) -> Iterator[Example]:
    """Yields the candidate that the index finds for a record, where that is not the one it was labelled beside."""
    by_id, unrelated = {document.id: document for document in stream.documents}, 0
    near = [verdict for verdict in verdicts_of(stream.documents, _UNFITTED, threshold=1) if verdict.nearest is not None]
    for verdict in sorted(near, key=lambda verdict: verdict.similarity or 0, reverse=True):
        label, nearest = stream.labels.get(verdict.id, ("unrelated", ""))
        unrelated += label == "unrelated"
        is_wanted = unrelated <= _MOST_UNRELATED if label == "unrelated" else label in ("distinct", "update")
        if is_wanted and verdict.nearest != nearest:
            yield Example(by_id[str(verdict.nearest)], by_id[verdict.id], label, "search")


def edited_examples(stream: Stream) -> Iterator[Example]:
    """Edits only records that are unrelated to all others, so that no labelled text is among them."""
    originals = {label.nearest_earlier for label in stream.labels.values()}
    editor = Editor([each for each in stream.documents if each.id not in stream.labels and each.id not in originals], 0)
    edits = {"articles": ARTICLE_EDITS, "alerts": {}}.get(kind_of(stream.name), BRIEF_EDITS)
    for edit, label in edits.items():
        for earlier, later in editor.pairs(edit, _PAIRS_FOR_EACH_EDIT):
            yield _made_up(earlier, later, label, "edit")


def _made_up(earlier: Document, later: Document, label: str, origin: str) -> Example:
    """Gives a pair a gap in time, and keeps its outlet only now and then, so that neither tells anything."""
    chance = random.Random(zlib.crc32(later.text.encode("utf-8", "replace")))
    gap, outlet = chance.choice(_GAPS), chance.choice(["", later.outlet])
    times = (None, None) if gap is None else (_START, _START + 1000 * gap)
    pair = (replace(each, time=time, outlet=outlet) for each, time in zip((earlier, later), times, strict=True))
    return Example(*pair, label, origin)


def _bare(example: Example) -> Example:
    """Returns a pair as a feed with no times, outlets or history would bring it."""
    earlier, later = (replace(each, time=None, outlet="") for each in example[:2])
    return Example(earlier, later, example.label, "bare")


def feed_of(documents: Sequence[Document], history: History | None = None) -> Feed:
    """Returns each document's view: of those before it, or else of all of `history`."""
    prints = _METHOD.fingerprint(documents)
    views = np.zeros(len(documents), VIEW)
    views["sketch"], views["outlet"] = prints.sketches[:, 0], evidence.heads_of(prints.evidence.spans())["outlet"]
    views["day"] = [(document.time or 0) // _DAY for document in documents]
    room = History.empty(len(documents), len(prints.observations.values) // 2)
    return look(history or room, views, prints.observations, adds=history is None)


def rows_of(stream_name: str, examples: Sequence[Example], feed: Feed) -> Iterator[Rows]:
    """Measures the pairs, and keeps those that would reach the model. `feed` has a view for each."""
    for start in range(0, len(examples), 200):
        some = examples[start : start + 200]
        documents = [document for example in some for document in example[:2]]
        pairs = Pairs.of(_METHOD.fingerprint(documents), documents)
        views = Feed(feed.history, feed.views[start : start + 200])
        signals = _METHOD.compare(pairs._replace(same_id=np.zeros(len(some), np.bool_), feed=views), False).signals
        _, _, labels, origins = map(np.array, zip(*(("", "", *example[2:]) for example in some), strict=True))
        # A made-up edit that fell inside a link or a timestamp has changed nothing.
        has_change: Array = signals["changes"] + signals["exchanges"] + signals["tail_swaps"] > 0
        is_void = (origins == "edit") & (labels != "copy") & ~has_change
        rows = Rows(np.full(len(some), stream_name), origins, labels, signals)
        yield rows.where((signals["is_close"] > 0) & ~is_void)


def stream_rows(stream: Stream, real: list[Example], edited: list[Example]) -> Iterator[Rows]:
    """Each real pair is measured where it stood in its feed, and half of the labelled ones again with no feed."""
    feed = feed_of(stream.documents)
    row_of = {document.id: row for row, document in enumerate(stream.documents)}
    yield from rows_of(stream.name, real, Feed(feed.history, feed.views[[row_of[each.later.id] for each in real]]))
    bare = [_bare(example) for example in real if example.origin != "search"][::2]
    for examples, history in ((bare + edited[::2], History.empty()), (edited[1::2], feed.history)):
        if examples:
            yield from rows_of(stream.name, examples, feed_of([example.later for example in examples], history))


def main() -> None:
    folder = Path(sys.argv[1])
    cases = [_made_up(*case, "case") for case in read_cases()]
    parts = list(rows_of("cases", cases, feed_of([case.later for case in cases], History.empty())))
    for name, records in made_up_feeds.generate():
        documents = [Document(r["id"], r["text"], r["title"], r["date"], outlet=r["site"]) for r in records]
        stream = Stream(
            f"made-up-{name}", documents, {r["id"]: Label(r["label"], r["nearest_earlier"]) for r in records}
        )
        parts += stream_rows(stream, list(labelled_examples(stream, stream.labels, "labels")), [])
    for stream in read_streams(folder, folder / "labels"):
        real = [*labelled_examples(stream, stream.labels, "labels"), *found_examples(stream)]
        parts += stream_rows(stream, real, list(edited_examples(stream)))
        print(stream.name, flush=True)
    for stream in read_streams(folder, OWN_LABELS):
        parts += stream_rows(stream, list(labelled_examples(stream, stream.labels, "own")), [])
    write_rows(Rows.joined(parts))


if __name__ == "__main__":
    main()
