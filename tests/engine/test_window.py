import random
from datetime import timedelta

import pytest

from streamdedup import Deduplicator, Document, IndexSettings, MatchSettings
from tests.support.made_up import in_random_batches, prose
from tests.support.waiting import wait_for

HOUR = 3_600_000
START = 1_700_000_000_000


def open_exact(window=timedelta(hours=1)):
    return Deduplicator(None, MatchSettings(method="exact"), IndexSettings(window=window))


def originals(dedup, *timed_texts):
    documents = [Document(str(number), text, time=time) for number, (text, time) in enumerate(timed_texts)]
    return [verdict.duplicate_of for verdict in dedup.check_many(documents)]


def test_a_message_suppresses_copies_for_exactly_one_window():
    with open_exact() as dedup:
        times = [START, START + HOUR - 1, START + HOUR, START + HOUR + 1]
        assert originals(dedup, *[("a", time) for time in times]) == [None, "0", None, "2"]


def test_an_unlimited_window_never_forgets():
    with open_exact(None) as dedup:
        assert originals(dedup, ("a", -(2**62)), ("b", 2**62), ("a", 2**62)) == [None, None, "0"]


def test_a_late_message_lives_from_the_clock_but_matches_by_its_own_time():
    with open_exact() as dedup:
        late = START - 5 * HOUR
        assert originals(dedup, ("a", START), ("a", late), ("a", late + 1), ("a", START)) == [None, None, "1", "0"]
        assert dedup.clock == START


@pytest.mark.parametrize("seed", range(5))
def test_the_window_agrees_with_a_plain_list(seed):
    rng, clock, kept, documents, expected = random.Random(seed), 0, [], [], []
    for number in range(1500):
        time = START + number * 20_000 - rng.choice([0, 0, 0, rng.randrange(3 * HOUR)])
        document, clock = Document(str(number), f"story {rng.randrange(150)}", time=time), max(clock, time)
        live = (old for old, stamp in kept if clock - stamp < HOUR and abs(old.time - time) < HOUR)
        expected.append(next((old.id for old in live if old.text == document.text), None))
        kept += [(document, clock)] * (expected[-1] is None)
        documents.append(document)
    with open_exact() as dedup:
        verdicts = [verdict for batch in in_random_batches(documents, rng, 99) for verdict in dedup.check_many(batch)]
    assert [verdict.duplicate_of for verdict in verdicts] == expected


def test_sweeping_keeps_the_store_level_over_ten_windows_and_empties_it_afterwards():
    rng, sizes = random.Random(0), []
    with Deduplicator(index=IndexSettings(window=timedelta(hours=1))) as dedup:

        def entries():
            return len(dedup._index.store.items_between(b"", b"\xff" * 9, 10**6))

        for window in range(10):
            times = range(START + window * HOUR, START + (window + 1) * HOUR, HOUR // 500)
            for batch in in_random_batches([Document("id", prose(rng, 70), time=time) for time in times], rng, 50):
                dedup.check_many(batch)
            sizes.append(entries())
            assert 500 <= dedup.stats().documents <= 510
        assert max(sizes) < 1.5 * 500 * 10  # A window's documents, each with a record and at most nine keys.

        dedup.check_many([Document("last", "much later", time=START + 100 * HOUR)])
        assert dedup.stats().documents == 1
        wait_for(lambda: dedup.sweep() or entries() < 15, "filing and sweeping to end", timeout=30)
