"""A made-up newsroom, and an engine whose changelog and story topic are lists."""

import json
import random
from datetime import timedelta

from msgspec.structs import replace

from streamdedup import Document, IndexSettings, StorySettings
from streamdedup.decisions.corrections import Correction
from streamdedup.decisions.entries import Query
from streamdedup.engine.engine import Engine
from streamdedup.index.changes import Changes
from tests.support.made_up import prose, words

START, MINUTE = 1_700_000_000_000, 60_000
WINDOW = 60 * MINUTE
COPIES = StorySettings()
EVENTS = StorySettings("events")
LARGEST_VALUE = 50_000


def article(id, minute=0, **fields):
    """An article that is like no other."""
    rng = random.Random(id)
    return replace(Document(id, prose(rng, 150), prose(rng, 6), at(minute), source=f"feed:{id}"), **fields)


def copy_of(original, id, minute=0, **fields):
    return replace(original, id=id, time=at(minute), source=f"feed:{id}", **fields)


def update_of(original, id, minute=0, **fields):
    added = prose(random.Random(id), original.text.count(" ") * 2 // 3)
    return copy_of(original, id, minute, text=f"{original.text}\n{added}", **fields)


def report(event, id, minute=0, **fields):
    """An article that shares its names and key words with the event's other reports, and no sentence."""
    rng, key_words = random.Random(id), words(random.Random(event), 14)
    text = key_words * 3 + words(rng, 70)
    rng.shuffle(text)
    return article(id, minute, title=" ".join(rng.sample(key_words[:7], 6)), text=" ".join(text), **fields)


def at(minute):
    return START + int(minute * MINUTE)


def newsroom(seed, count, minutes_apart):
    """Copies, updates and other reports of recent events, from a few outlets, some of them late."""
    rng, documents = random.Random(seed), []
    for number in range(count):
        id, minute = f"{seed}-{number}", (number - rng.choice([0, 0, 0, 3])) * minutes_apart
        outlet = f"outlet{rng.randrange(15)}.example"
        kind = rng.choice([copy_of, copy_of, update_of, report, report, article]) if documents else article
        if kind is report:
            event = f"event{number // 30 + rng.randrange(3)}"
            documents.append(report(event, id, minute, outlet=outlet, scope=rng.choice(["", "", "other"])))
        elif kind is article:
            documents.append(article(id, minute, outlet=outlet))
        else:
            documents.append(kind(rng.choice(documents[-12:]), id, minute, outlet=outlet))
    return documents


class App:
    """Drives an engine as the service does. `topic` has every story record and tombstone, in order."""

    def __init__(self, folder, stories=COPIES, keeps_history=True):
        self.folder, self.stories, self.keeps_history = folder, stories, keeps_history
        self.changelog, self.topic, self.restores = [], [], 0
        self.engine = self._open()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.engine.close()

    def send(self, *documents, dead_letters=()):
        decision = self.engine.decide(self.engine.prepare(documents), dead_letters)
        self.commit(decision)
        return decision.verdicts

    def correct(self, id, verdict, scope="", document=None):
        correction = Correction(id, scope, verdict)
        decision = self.engine.correct([correction], {correction: document} if document else {})
        self.commit(decision)
        return decision.corrected[0]

    def forget(self, *names, scope=None):
        self.commit(self.engine.forget(self.engine.trace(names, scope)))

    def entries(self, **filters):
        """Follows a query's pages to the end."""
        entries, after = [], None
        while True:
            page = self.engine.log.search(Query(**{"limit": 500} | filters, after=after))
            entries, after = entries + page.messages, page.next
            if after is None:
                return entries

    def commit(self, decision):
        values = decision.changes.encode(LARGEST_VALUE)
        assert max(map(len, values)) <= LARGEST_VALUE
        self.changelog.append((decision.changes.last_number, values))
        self.topic += [(story, value and json.loads(value)) for story, value in decision.story_records]
        self.engine.apply(decision.changes)
        self.engine.sweep()

    def idle(self):
        """Commits empty batches for as long as they change a story."""
        while (decision := self.engine.decide(self.engine.prepare([]))).changes.writes:
            self.commit(decision)

    def pass_time(self, first_minute, last_minute):
        for minute in range(first_minute, last_minute + 1, 10):
            self.send(article(f"filler{minute}", minute))

    def restart(self, stories=None):
        self.engine.close()
        self.stories = stories or self.stories
        self.engine = self._open()

    def restore(self):
        """Trims the changelog as far as the engine allows, and reads the rest into an empty directory."""
        first_needed = self.engine.first_needed_number
        kept = [(number, values) for number, values in self.changelog[:-1] if number >= first_needed]
        self.changelog = kept + self.changelog[-1:]
        self.restores += 1
        self.restart()
        for start in range(0, len(self.changelog), 5):
            transactions = self.changelog[start : start + 5]
            self.engine.apply(Changes.decode([value for _, values in transactions for value in values]))

    def record(self, story):
        return json.loads(self.engine.story(story) or "null")

    def compacted(self):
        return {story: record for story, record in dict(self.topic).items() if record}

    def _open(self):
        index = IndexSettings(window=timedelta(milliseconds=WINDOW), memory=16 << 20)
        folder = self.folder / str(self.restores)
        return Engine(folder, None, index, self.stories, owner={"app": "test"}, keeps_history=self.keeps_history)
