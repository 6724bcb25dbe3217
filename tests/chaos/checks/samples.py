"""Hand-made records, in which the checks' tests plant breaches."""

import json
import time

from confluent_kafka import Message

TOPICS = {"unique": "unique", "duplicate": "duplicate", "dead-letter": "dead-letter"}
WINDOW_MS = 60_000
START = int(time.time() * 1000)


def record(number, text, family, at=0, timestamp=None, **fields):
    """The input record at offset `number`, `at` milliseconds into the feed. A `timestamp` is a wrong date."""
    fields = {"id": f"m{number}", "family": family, "scope": "s", "text": text, "true_time": START + at, **fields}
    stamp = (1, timestamp or START + at)
    return Message("in", 0, number, b"key", json.dumps(fields).encode(), [("own", b"1")], timestamp=stamp)


def output(sent, verdict="unique", original=None, topic=None, timestamp=None, **headers):
    """What the service would write for the input record `sent`. `original` is an offset."""
    headers |= {"source": f"in:0:{sent.offset()}", "verdict": verdict}
    if timestamp is None and sent.timestamp()[1] < START:
        timestamp, headers["timestamp"] = START, sent.timestamp()[1]
    if original is not None:
        headers |= {"original-source": f"in:0:{original}", "duplicate-of": f"m{original}"}
    encoded = [*sent.headers(), *((f"dedup-{name}", str(value).encode()) for name, value in headers.items())]
    stamp = (1, timestamp) if timestamp else sent.timestamp()
    return Message(topic or verdict, 0, sent.offset(), sent.key(), sent.value(), encoded, timestamp=stamp)
