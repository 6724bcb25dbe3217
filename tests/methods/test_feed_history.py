"""What the judge learns from a feed with no help: footers, suffixes and lines that rotate. All text is made up."""

import random

import numpy as np
import pytest

from streamdedup import Deduplicator, Document, IndexSettings, MatchSettings
from streamdedup.engine.engine import Engine
from streamdedup.index.changes import Changes
from streamdedup.methods.base import Pairs
from streamdedup.methods.hybrid.history import HORIZON, VIEW, Feed, History, look
from streamdedup.methods.hybrid.method import Hybrid
from tests.support.made_up import chinese, in_random_batches, prose

HOUR = 3_600_000
START = 1_700_000_000_000


def sentences(rng, count):
    return " ".join(f"{prose(rng, 14).capitalize()}." for _ in range(count))


def chinese_sentences(rng, count):
    return "".join(f"{chinese(rng, 25)}。" for _ in range(count))


def feed_with_footer(write=sentences, history_scope=""):
    """Six unrelated articles with one footer, then a story, and then that story with the footer added."""
    rng = random.Random(1)
    footer, story = write(rng, 5), write(rng, 10)
    history = [Document(f"h{n}", f"{write(rng, 10)}\n{footer}", scope=history_scope) for n in range(6)]
    return [*history, Document("story", story), Document("repost", f"{story}\n{footer}")]


def last_verdict(documents, index=None):
    with Deduplicator(index=index) as dedup:
        return dedup.check_many(documents)[-1]


@pytest.mark.parametrize("write", [sentences, chinese_sentences])
def test_an_added_passage_is_news_until_unrelated_messages_have_had_it(write):
    feed = feed_with_footer(write)
    assert last_verdict(feed[-2:]).updates == "story"
    assert last_verdict(feed).duplicate_of == "story"


@pytest.mark.parametrize(("suffix", "is_copy"), [("Upland Post", True), ("spare parts", False)])
def test_a_recurring_suffix_is_boilerplate_only_if_it_can_be_a_name(suffix, is_copy):
    rng = random.Random(5)
    feed = [Document(f"other-{n}", sentences(rng, 4), f"{prose(rng, 6)[:-1]} - {suffix}") for n in range(4)]
    title, text = "Moss steel kettle with a filter", sentences(rng, 4)
    feed += [Document("plain", text, title), Document("suffixed", text, f"{title} - {suffix}")]
    assert last_verdict(feed).is_duplicate == is_copy


def test_one_scope_teaches_another_nothing():
    assert not last_verdict(feed_with_footer(history_scope="another")).is_duplicate


def test_what_was_learned_expires_with_the_window():
    *history, story, repost = feed_with_footer()
    rng = random.Random(2)
    old = [Document(each.id, each.text, time=START) for each in history]
    between = [Document(f"b{n}", sentences(rng, 3), time=START + n * HOUR) for n in range(1, 30)]
    new = [Document(each.id, each.text, time=START + 30 * HOUR) for each in (story, repost)]
    assert last_verdict(old + between + new, IndexSettings(window="7d")).is_duplicate
    assert not last_verdict(old + between + new, IndexSettings(window="12h")).is_duplicate


def test_a_paragraph_of_a_much_copied_story_is_no_boilerplate():
    rng = random.Random(3)
    story, development = sentences(rng, 10), sentences(rng, 3)
    reprints = [
        Document(f"r{n}", f"{story}\n{development}\n{prose(rng, 2)}", outlet=f"outlet {n}", source=f"s{n}")
        for n in range(30)
    ]
    with Deduplicator() as dedup:
        verdicts = dedup.check_many([Document("story", story), *reprints])
        longer = sentences(rng, 10)
        later = dedup.check_many([Document("other", longer), Document("joined", f"{longer}\n{development}")])
    assert verdicts[1].updates == "story"
    assert not later[1].is_duplicate


def test_the_lesson_is_the_same_through_any_batches_and_a_restart(tmp_path):
    feed, verdicts = feed_with_footer(), []
    for batch in in_random_batches(feed, random.Random(4), 3):
        with Deduplicator(tmp_path) as dedup:
            verdicts += dedup.check_many(batch)
    with Deduplicator() as at_once:
        assert verdicts == at_once.check_many(feed)
    assert verdicts[-1].is_duplicate


def test_a_restored_index_knows_the_footer_and_an_aborted_batch_teaches_nothing():
    feed = feed_with_footer()
    with Engine() as owner, Engine() as restored, Engine() as aborted:
        restored.apply(Changes.decode(owner.decide(owner.prepare(feed[:-2])).changes.encode(5000)))
        aborted.decide(aborted.prepare(feed[:-2]))
        assert restored.decide(restored.prepare(feed[-2:])).verdicts[-1].is_duplicate
        assert not aborted.decide(aborted.prepare(feed[-2:])).verdicts[-1].is_duplicate


def test_a_history_that_drops_its_past_judges_as_one_that_keeps_all():
    rng, method = random.Random(4), Hybrid(MatchSettings())
    lines, footers = [sentences(rng, 1) for _ in range(30_000)], [sentences(rng, 2) for _ in range(9000)]
    whole, sliding, signals = History.empty(100_000, 5 * HORIZON), History.empty(), []
    while whole.used[1] < 3 * HORIZON:
        stories = [" ".join(rng.sample(lines, 12)) for _ in range(1000)]
        documents = [Document("", text) for story in stories for text in (story, f"{story}\n{rng.choice(footers)}")]
        prints = method.fingerprint(documents)
        views = np.zeros(len(documents), VIEW)
        views["sketch"] = prints.sketches[:, 0]
        sliding = sliding.with_room(len(views), len(prints.observations.values) // 2)
        pairs, rows = Pairs.of(prints, documents), np.arange(50)
        for history in (whole, sliding):
            feed = Feed(history, look(history, views.copy(), prints.observations, adds=True).views[1::2])
            signals.append(method.compare(pairs._replace(feed=feed).where(rows), False).signals)
        np.testing.assert_equal(*signals[-2:])
    assert len(sliding.sightings) < 2 * HORIZON and 0 < np.count_nonzero(signals[-1]["excused"]) < 50
