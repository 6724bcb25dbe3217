"""A seeded, made-up feed whose copies arrive in any partition, under any key.

Beside what the service reads, each message says what the checks need: its `family`, its `true_time` and, if it must
become a dead letter, the `code`. Each family begins as fresh random words, so only its own messages may be matched.
"""

import itertools
import json
import random
import string
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

SCOPES = ("north", "south", "east", "west", "centre")
CORRECTED_SCOPES = ("desk-a", "desk-d")
PAGE = "page-"  # Begins the id of a page that is crawled again and again.
MS_BETWEEN_MESSAGES = 10
_DAY_MS = 86_400_000
_AGE_MS = 10 * _DAY_MS
_USUAL_WRONG_DATES = 0.005
_SLOW_MARKUP = "<html><svg>" + "<div/>" * 100_000  # The parser would take minutes.


class Record(NamedTuple):
    key: bytes
    value: bytes | None
    timestamp: int
    headers: list[tuple[str, bytes]]


class Article(NamedTuple):
    """`family` is the serial number of its first message."""

    family: int
    scope: str
    title: str
    text: str


class Feed:
    """It has a clock of its own, which starts ten days ago. So a window is a number of messages, on any machine."""

    def __init__(self, seed: int, window_ms: int, html_share: float) -> None:
        self._random = random.Random(seed)
        self._window_ms, self._html_share = window_ms, html_share
        letters = string.ascii_lowercase
        self._words = ["".join(self._random.choices(letters, k=self._random.randint(3, 9))) for _ in range(50_000)]
        self._articles: list[Article] = []
        self._breaking: deque[Article] = deque(maxlen=50)
        self._pages: deque[tuple[Article, list[str]]] = deque(maxlen=10)
        self._start = int(1000 * time.time()) - _AGE_MS
        self._serial = 0

    def take(self, count: int, wrong_dates: float = _USUAL_WRONG_DATES) -> list[Record]:
        """`wrong_dates` is the share of the articles that get a wrong timestamp."""
        return [self._next(wrong_dates) for _ in range(count)]

    def slow_page(self) -> Record:
        self._serial += 1
        text = f"{_SLOW_MARKUP}{self._serial}"  # A page that is known to be slow would not be read again.
        return self._record({"id": f"slow-{self._serial}", "scope": SCOPES[0], "text": text, "code": "too-slow"})

    def pair_to_correct(self, is_deleted: bool) -> tuple[str, str, list[Record]]:
        """The id and scope of a copy, and the records of its original, of itself and, if wanted, of its delete."""
        self._serial += 1
        name, scope = f"corrected-{self._serial}", self._random.choice(CORRECTED_SCOPES)
        fields = {"id": f"m{self._serial}", "family": self._serial, "scope": scope, "text": self._sentence()}
        copy = fields | {"id": name, "to_correct": "deleted" if is_deleted else "kept"}
        records = map(self._record, [fields, copy, None] if is_deleted else [fields, copy])
        return name, scope, [record._replace(key=name.encode()) for record in records]

    def last_records(self, partitions: int) -> Iterator[tuple[int, Record]]:
        """A new article for each partition and scope. Once they are all out, so is everything sent before them."""
        for partition, scope in itertools.product(range(partitions), SCOPES):
            self._serial += 1
            name = f"last-{partition}-{scope}"
            record = self._record({"id": name, "family": self._serial, "scope": scope, "text": self._sentence()})
            yield partition, record._replace(key=name.encode())

    def _next(self, wrong_dates: float) -> Record:
        chance = self._random
        self._serial += 1
        kind = chance.random()
        if kind < 0.005:
            return self._record(None)
        if kind < 0.015:
            return self._record({"id": f"empty-{self._serial}", "scope": SCOPES[0], "code": "no-text"})

        if kind > 0.96:
            return self._crawl()

        name = self._serial
        if kind < 0.4 and self._articles:
            article, is_credited = self._copy(), chance.random() < 0.3
            # A re-crawl keeps the id. After the window it would open a story with an old id, and confuse the recount.
            is_recent = (self._serial - article.family) * MS_BETWEEN_MESSAGES < self._window_ms / 2
            if is_recent and chance.random() < 0.1:
                name = article.family
            elif is_credited:
                # Faults reorder partitions, so how many copies are withheld must not depend on which comes first.
                # A second credit could be news in one order and not in the other. `_crawl` has the edits under one id.
                article = article._replace(text=f"{article.text} Via {self._words[article.family % len(self._words)]}.")
        elif kind < 0.42 and self._articles:
            article = chance.choice(self._breaking)
            article = article._replace(text=f"{article.text} {self._sentence()}")
        elif kind < 0.44 and self._articles:
            article = self._in_other_words(chance.choice(self._breaking))
        else:
            article = Article(self._serial, chance.choice(SCOPES), self._sentence(4), self._sentence())
            self._articles.append(article)
            self._breaking.append(article)

        fields = {"id": f"m{name}", "site": f"outlet-{chance.randrange(30)}", **article._asdict()}
        if chance.random() < self._html_share:
            fields["text"] = f"<p>{article.text}</p>"
        record = self._record(fields)
        return record._replace(timestamp=self._wrong_date()) if chance.random() < wrong_dates else record

    def _crawl(self) -> Record:
        """A page's first or next crawl, in which one sentence has any of three wordings.

        Its crawls share an id and a key, and nothing else copies it. So no fault can change the order of its family.
        """
        chance = self._random
        oldest = self._serial - self._window_ms / 8 / MS_BETWEEN_MESSAGES
        pages = [page for page in self._pages if page[0].family > oldest]
        if not pages or chance.random() < 0.2:
            article = Article(self._serial, chance.choice(SCOPES), self._sentence(4), self._sentence())
            pages = [(article, [self._sentence(8) for _ in range(3)])]
            self._pages += pages
        article, wordings = chance.choice(pages)
        name, text = f"{PAGE}{article.family}", f"{article.text} {chance.choice(wordings)}"
        return self._record({"id": name, **article._asdict(), "text": text})._replace(key=name.encode())

    def _copy(self) -> Article:
        """Breaking articles are copied within a batch or two, and old ones across restarts and restores."""
        chance = self._random
        article = chance.choice(chance.choice([self._breaking, self._articles]))
        if chance.random() < 0.05:
            article = article._replace(scope=chance.choice(SCOPES))
        return article

    def _in_other_words(self, article: Article) -> Article:
        """No copy, but the same event to `--stories events`."""
        words = self._random.sample(article.text.split(), 25) + self._sentence(15).split()
        return article._replace(family=self._serial, text=" ".join(words))

    def _wrong_date(self) -> int:
        """1970, up to three years ago, the wall time, or up to a year ahead."""
        chance, wall_time = self._random, self._start + _AGE_MS
        years_ago = self._start - chance.randint(1, 3 * 365) * _DAY_MS
        ahead = wall_time + chance.randint(1, 365) * _DAY_MS
        return chance.choice([1000, years_ago, wall_time, ahead])

    def _record(self, fields: dict | None) -> Record:
        true_time = self._start + self._serial * MS_BETWEEN_MESSAGES
        value = json.dumps({**fields, "true_time": true_time}).encode() if fields else None
        key = f"site-{self._random.randrange(200)}".encode()
        return Record(key, value, true_time, [("serial", str(self._serial).encode())])

    def _sentence(self, words: int = 40) -> str:
        return " ".join(self._random.choices(self._words, k=words)) + "."
