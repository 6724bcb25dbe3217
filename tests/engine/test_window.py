"""The window follows the feed's time, and no wrong date derails it."""

import random
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from streamdedup import Deduplicator, Document, IndexSettings, MatchSettings
from streamdedup.engine.engine import Arrival, Engine
from tests.support.made_up import in_random_batches, prose
from tests.support.waiting import wait_for

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
START = 1_700_000_000_000
EXACT = MatchSettings(method="exact")


def originals(dedup, *timed_texts):
    documents = [Document(str(number), text, time=time) for number, (text, time) in enumerate(timed_texts)]
    return [verdict.duplicate_of for verdict in dedup.check_many(documents)]


def filler(start, end, step=MINUTE // 2):
    return [(f"filler {time}", time) for time in range(start, end, step)]


@pytest.fixture
def hourly():
    with Deduplicator(None, EXACT, IndexSettings(window="1h")) as dedup:
        yield dedup


def test_in_a_steady_feed_a_message_suppresses_copies_for_exactly_one_window(hourly):
    originals(hourly, *filler(START - HOUR, START))
    originals(hourly, ("a", START), *filler(START, START + HOUR))
    assert originals(hourly, *[("a", START + HOUR + late) for late in (-1, 0, 1)]) == ["0", None, "1"]


def test_an_unlimited_window_never_forgets():
    with Deduplicator(None, EXACT, IndexSettings(window=None)) as dedup:
        assert originals(dedup, ("a", -(2**62)), *filler(START, START + HOUR), ("a", 2**62))[-1] == "0"


@pytest.mark.parametrize("wrong", [0, -(10**14), START - 1000 * DAY, START + 100 * DAY, START * 1000])
def test_a_wrong_date_expires_nothing_and_hides_no_identical_text(hourly, wrong):
    found = originals(hourly, ("a", START), *filler(START, START + 5 * MINUTE), ("a", wrong), ("b", wrong))
    assert found[-2:] == ["0", None]
    assert None not in originals(hourly, ("a", START + 6 * MINUTE), ("b", START + 6 * MINUTE))


def test_a_wrong_first_date_does_not_stop_expiry(hourly):
    assert originals(hourly, ("z", START + 100 * DAY), ("a", START), *filler(START, START + 2 * HOUR))[1] is None
    assert originals(hourly, ("a", START + 2 * HOUR)) == [None]


def test_a_feed_of_one_message_a_week_expires(hourly):
    assert originals(hourly, *[("bulletin", START + week * 7 * DAY) for week in range(10)])[2:] == [None] * 8
    assert hourly.stats().documents == 1


def test_the_first_messages_after_a_long_pause_get_a_whole_window(hourly):
    later = START + 30 * DAY
    originals(hourly, ("old", START), *filler(START, START + 10 * MINUTE))
    originals(hourly, ("new", later), *filler(later, later + 50 * MINUTE))
    assert originals(hourly, ("old", later + 50 * MINUTE), ("new", later + 50 * MINUTE)) == [None, "0"]


def test_untimed_documents_start_their_window_at_the_first_real_time(hourly):
    originals(hourly, ("a", None), ("b", None), *filler(START, START + 59 * MINUTE))
    assert originals(hourly, ("a", START + 59 * MINUTE)) == ["0"]
    assert originals(hourly, *filler(START + 59 * MINUTE, START + 65 * MINUTE), ("b", None))[-1] is None


def test_check_after_untimed_documents_expires_nothing():
    with Deduplicator(match=EXACT) as dedup:
        dedup.check_many([Document("a", "first story")])
        for number in range(20):
            dedup.check(f"story {number}")
        assert dedup.check("first story").duplicate_of == "a"


def test_times_from_the_future_are_capped_however_many_there_are():
    with Deduplicator(match=EXACT) as dedup:
        dedup.check("first story", id="a")
        originals(dedup, *[(f"in microseconds {n}", START * 1000 + n) for n in range(30)])
        originals(dedup, *[(f"far off {n}", datetime(2200, 1, 1, n % 24, tzinfo=UTC)) for n in range(30)])
        assert dedup.check("first story").duplicate_of == "a"


def test_an_edited_copy_from_another_window_is_unique_while_an_identical_one_is_not():
    text = prose(random.Random(1), 120)
    with Deduplicator() as dedup:
        found = originals(dedup, (text, START), *filler(START, START + HOUR), (text, START + 9 * DAY))
        assert found[-1] == "0"
        edited = text.rsplit(" ", 12)[0]
        assert [dedup.query(edited, time=START + days * DAY).is_duplicate for days in (1, 9)] == [True, False]


def test_a_state_directory_remembers_its_window_until_another_is_named(tmp_path):
    month = filler(START, START + 25 * DAY, HOUR)
    with Deduplicator(tmp_path, EXACT, IndexSettings(window="30d")) as dedup:
        originals(dedup, *month)
    with Deduplicator(tmp_path, EXACT, IndexSettings(memory="32MB")) as dedup:
        assert originals(dedup, ("new", START + 25 * DAY), (month[5][0], None)) == [None, "5"]
    with Deduplicator(tmp_path, EXACT, IndexSettings(window=timedelta(days=7))) as dedup:
        assert originals(dedup, (month[5][0], None)) == [None]


def month_of_reposts(rng):
    documents = []
    for number in range(1500):
        is_repost = number > 100 and rng.random() < 0.3
        text = rng.choice(documents[-100:]).text if is_repost else f"story {number}"
        documents.append(Document(str(number), text, time=START + number * 30 * DAY // 1500))
    return documents


def count_duplicates(documents):
    """Document `n` lies in partition `n % 6`."""
    partitions = [("news", int(document.id) % 6) for document in documents]
    with Engine(match=EXACT) as engine:
        count = 0
        for start in range(0, len(documents), 100):
            arrival = Arrival(partitions[start : start + 100], set(partitions[start + 100 :]))
            decision = engine.decide(engine.prepare(documents[start : start + 100], arrival=arrival))
            engine.apply(decision.changes)
            count += sum(verdict.is_duplicate for verdict in decision.verdicts)
        return count


@pytest.mark.parametrize("trouble", ["future dates", "old dates", "a partition at a time", "one worker far ahead"])
def test_a_troubled_backlog_loses_no_duplicates(trouble):
    rng = random.Random(3)
    clean = month_of_reposts(rng)

    def misdated(share, days):
        return [replace(d, time=d.time + rng.randrange(*days) * DAY) if rng.random() < share else d for d in clean]

    troubled = {
        "future dates": misdated(0.05, (30, 300)),
        "old dates": misdated(0.1, (-1000, 0)),
        "a partition at a time": sorted(clean, key=lambda document: int(document.id) % 6),
        "one worker far ahead": sorted(clean, key=lambda document: document.time + int(document.id) % 2 * 20 * DAY),
    }
    assert count_duplicates(troubled[trouble]) >= count_duplicates(clean) > 300


def test_a_partition_that_has_gone_quiet_does_not_hold_the_clock():
    texts = [("a", START), *filler(START, START + 2 * HOUR), ("a", START + 2 * HOUR)]
    documents = [Document(str(number), text, time=time) for number, (text, time) in enumerate(texts)]
    partitions = [("news", int(number < 5)) for number in range(len(texts))]
    with Engine(None, EXACT, IndexSettings(window="1h")) as engine:
        verdicts = engine.decide(engine.prepare(documents, arrival=Arrival(partitions))).verdicts
    assert not verdicts[-1].is_duplicate


def test_sweeping_keeps_the_store_level_over_ten_windows_and_empties_it_afterwards():
    rng, sizes = random.Random(0), []
    with Engine(index=IndexSettings(window="1h")) as engine:

        def feed(documents):
            engine.apply(engine.decide(engine.prepare(documents)).changes)
            engine.sweep()

        def entries():
            return len(engine.index.store.items_between(b"", b"\xff" * 9, 10**6))

        for window in range(10):
            times = range(START + window * HOUR, START + (window + 1) * HOUR, HOUR // 500)
            for batch in in_random_batches([Document(str(t), prose(rng, 70), time=t) for t in times], rng, 50):
                feed(batch)
            sizes.append(entries())
            assert 500 <= engine.stats().documents <= 510
        assert max(sizes) < 1.5 * 500 * 12  # A window's documents, each with a record and some eleven keys.

        feed([Document("last", "much later", time=START + (100 + 2 * number) * HOUR) for number in range(15)])
        assert engine.stats().documents == 1
        # What is left is one document, with its keys, its story, its entries in the log and its history.
        wait_for(lambda: engine.sweep() or entries() < 25, "flushing and sweeping to end", timeout=30)
