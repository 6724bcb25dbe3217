"""A batch of flat JSON records takes a shortcut, and a record alone takes the full steps. They must agree."""

import json
import random

import pytest

from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord
from tests.feeds.shared_pool import POOL

STORY = "The port of Marlow Bay reopened on Monday, after a week of storms. "
WALL = "Please enable JavaScript and cookies to continue to this site."
NAMES = ["a", 7, -7, 0, 10**30, "", " ", "http://example.org/1", "x" * 1001, None, True, 1.5, {"$oid": "5f"}]
TEXTS = [
    *(STORY, STORY * 60, WALL, "404 Not Found", "短讯", "", " " * 50, None, [STORY, STORY], 5),
    *(f"<p>{STORY}</p>", f"{STORY}<ABC> rose", f"{STORY}&amp; more", f" {STORY} AT&T ", f"{STORY} AT&T"),
]
VALUES = {
    **dict.fromkeys(("id", "ID", "_id", "url", "link", "site", "source", "tenant"), NAMES),
    **dict.fromkeys(("text", "body", "summary", "title", "headline", 'odd"name'), TEXTS),
    "tenants": [["a", "b"], ["a", "a", 7], [" ", "b"], [" "], [], [None, "a"], "a", [*range(1001)]],
    "__deleted": ["false", "true"],
    "status": [200, 404],
    "data": [{"text": STORY}, None],
    "time": ["2024-05-01", "soon", 0, 1714577400, "1/2/24", None],
}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scope_field": ("tenant",)},
        {"scope_field": ("tenants", "tenant"), "key_field": ("site",)},
        {"scope_field": ("tenants",)},
        {"text_field": ("url",)},
        {"time_field": ("time",)},
        {"max_record_size": 2000},
    ],
)
def test_a_record_is_read_alike_in_a_batch_and_alone(settings):
    rng, documents = random.Random(0), 0

    def record(names):
        usual = {name: rng.choice(VALUES[name]) if rng.random() < 0.3 else VALUES[name][0] for name in names}
        items = rng.sample(list(usual.items()), len(usual))[: -1 if rng.random() < 0.1 else None]
        return RawRecord(json.dumps(dict(items)).encode(), "news:0:1", rng.choice([None, 1000, 10**12]))

    with RecordReader(FeedSettings(**settings), pool=POOL) as reader:
        for _ in range(120):
            names = [
                name
                for name in VALUES
                if rng.random() < (0.8 if name in ("id", "text", "tenant", "tenants", "time") else 0.2)
            ]
            batch = [record(names) for _ in range(20)]
            results = reader.read(batch)
            assert results == [reader.read([raw])[0] for raw in batch]
            documents += sum(isinstance(result, Document) for result in results)
    assert documents > 500
