"""Fixtures made by the releases that wrote each format. A failure here means that an upgrade would break a user."""

import json
from pathlib import Path

import pytest

FIXTURES = Path(__file__).with_name("fixtures")


def feed_of(format):
    """The made-up messages that a format's fixtures hold. Format 2's begin with format 1's."""
    path = FIXTURES / ("feed.jsonl" if format == 1 else "format-2/feed.jsonl")
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(scope="session")
def released():
    """The names, flags, headers and metrics that users' programs rely on."""
    return json.loads((FIXTURES / "interface.json").read_bytes())


@pytest.fixture(scope="session")
def feed():
    return feed_of(1)
