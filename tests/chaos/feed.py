"""A seeded feed whose copies arrive in any partition, under any key."""

import itertools
import json
import random
import string
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

SCOPES = ("north", "south", "east", "west", "centre")


class Record(NamedTuple):
    key: bytes
    value: bytes | None
    headers: list[tuple[str, bytes]]


class Feed:
    """Each story is fresh random words, so only messages with the same `story` may ever be matched."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        letters = string.ascii_lowercase
        self._words = ["".join(self._random.choices(letters, k=self._random.randint(3, 9))) for _ in range(50_000)]
        self._stories: list[tuple[int, str, str]] = []
        self._breaking: deque[tuple[int, str, str]] = deque(maxlen=50)
        self._sent = 0

    def take(self, count: int) -> list[Record]:
        return [self._next() for _ in range(count)]

    def _next(self) -> Record:
        chance = self._random
        self._sent += 1
        key, headers = f"site-{chance.randrange(200)}".encode(), [("serial", str(self._sent).encode())]
        kind = chance.random()
        if kind < 0.005:
            return Record(key, None, headers)
        if kind < 0.015:
            return Record(key, json.dumps({"id": f"empty-{self._sent}", "scope": SCOPES[0]}).encode(), headers)
        if kind < 0.4 and self._stories:
            # Breaking stories are copied within a batch or two; old ones across restarts and restores.
            story, scope, text = chance.choice(chance.choice([self._breaking, self._stories]))
            scope = chance.choice(SCOPES) if chance.random() < 0.05 else scope
            text += f" Via {chance.choice(self._words)}." * (chance.random() < 0.3)
        else:
            story, scope, text = self._sent, chance.choice(SCOPES), self._new_text()
            self._stories.append((story, scope, text))
            self._breaking.append((story, scope, text))
        # A re-crawl keeps the id, and is still a record of its own.
        name = story if chance.random() < 0.1 else self._sent
        fields = {"id": f"m{name}", "story": story, "scope": scope, "text": text}
        return Record(key, json.dumps(fields).encode(), headers)

    def last_records(self, partitions: int) -> Iterator[tuple[int, Record]]:
        """A new story for each partition and scope. Once they are all out, so is everything sent before them."""
        for partition, scope in itertools.product(range(partitions), SCOPES):
            name = f"last-{partition}-{scope}"
            fields = {"id": name, "scope": scope, "text": self._new_text()}
            yield partition, Record(name.encode(), json.dumps(fields).encode(), [])

    def _new_text(self) -> str:
        return " ".join(self._random.choices(self._words, k=40)) + "."
