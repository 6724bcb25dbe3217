"""Fixtures made by the first release. A failure in this folder means that an upgrade would break a user."""

import json
from pathlib import Path

import pytest

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.fixture(scope="session")
def released():
    """What the release offered. See `make_fixtures.py`."""
    return json.loads((FIXTURES / "interface.json").read_bytes())


@pytest.fixture(scope="session")
def feed():
    """The made-up messages that every stored fixture holds."""
    return [json.loads(line) for line in (FIXTURES / "feed.jsonl").read_bytes().splitlines()]
