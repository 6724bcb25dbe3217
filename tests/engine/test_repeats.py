"""An identical repeat of a withheld text gets the same original, although that text was never indexed."""

import random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from streamdedup import Deduplicator, Document, IndexSettings, MatchSettings
from streamdedup.decisions.corrections import Correction
from streamdedup.engine.analysis import Analyzer
from streamdedup.engine.engine import Engine
from streamdedup.index.changes import Changes
from tests.engine.reference import PlainIndex
from tests.support.made_up import busy_feed, in_random_batches, prose

START, HOUR, DAY = 1_700_000_000_000, 3_600_000, 86_400_000
ARTICLE = prose(random.Random(0), 150)
EDITED = f"{ARTICLE} Share this"
# A date more than a window from the original's rules out any edited copy. One such date does not move the clock.
FAR_OFF = START + 30 * DAY


def check(engine, *documents):
    decision = engine.decide(engine.prepare(documents))
    engine.apply(decision.changes)
    engine.sweep()
    return decision


def originals(engine, *documents):
    return [verdict.duplicate_of for verdict in check(engine, *documents).verdicts]


def article_and_copy(copy_id="b"):
    return [Document("a", ARTICLE, time=START), Document(copy_id, EDITED, time=START + 1000)]


def repeat(id="c", **fields):
    return replace(Document(id, EDITED, time=FAR_OFF), **fields)


def test_a_repeat_gets_the_original_that_it_would_not_get_on_its_own():
    with Engine() as engine:
        a, copy = article_and_copy()
        check(engine, a, Document("x", "Marlow Bay port reopens", time=START))
        assert engine.query([repeat()])[0].verdict == "unique"
        check(engine, copy)
        asked = [repeat(), repeat(text=EDITED.upper().replace(" ", "\n ")), repeat(scope="other")]
        assert [verdict.duplicate_of for verdict in engine.query(asked)] == ["a", "a", None]


def test_a_repeat_in_the_same_batch_gets_it_too():
    with Engine() as engine:
        a, _, c = check(engine, *article_and_copy(), repeat()).verdicts
    assert (c.duplicate_of, c.story, c.version) == ("a", a.story, 1)


@pytest.mark.parametrize("is_flushed", [False, True])
def test_a_repeat_is_withheld_after_a_restart_with_a_stricter_threshold(tmp_path, is_flushed):
    with Engine(tmp_path) as engine:
        check(engine, *article_and_copy())
        if is_flushed:
            engine.flush()
    with Deduplicator(tmp_path, MatchSettings(threshold=1.0)) as dedup:
        assert not dedup.query(f"{ARTICLE} Read more").is_duplicate
        verdict = dedup.check(EDITED)
    assert (verdict.duplicate_of, verdict.score, verdict.reason) == ("a", 1.0, "the same text as an earlier copy")


def test_a_withheld_text_is_restored_from_the_changelog_and_is_no_document():
    with Engine() as engine, Engine() as restored:
        for document in article_and_copy():
            changes = Changes.decode(check(engine, document).changes.encode(100))
            restored.apply(changes)
        assert (changes.records, restored.find("b"), restored.stats().documents) == ([], [], 1)
        assert originals(restored, repeat()) == ["a"]


def test_nothing_is_stored_for_an_identical_copy_or_for_a_repeat():
    with Engine() as engine:
        check(engine, *article_and_copy())
        changes = check(engine, Document("c", ARTICLE), repeat("d")).changes
    assert (len(changes.records), len(changes.memos)) == (0, 0)


def test_a_repeat_is_delivered_once_its_original_is_forgotten():
    with Engine() as engine:
        check(engine, *article_and_copy())
        engine.apply(engine.forget([engine.find("a")[0].number]).changes)
        assert originals(engine, repeat("c"), repeat("d")) == [None, "c"]


def test_repeats_do_not_prolong_the_window():
    times = [START + hours * HOUR for hours in range(12)]
    with Engine(index=IndexSettings("10h")) as engine:
        feed = [Document(str(row), EDITED if row else ARTICLE, time=time) for row, time in enumerate(times)]
        assert originals(engine, *feed) == [None, *["0"] * 9, None, "10"]


def test_a_released_text_keeps_its_own_repeats():
    with Engine() as engine:
        check(engine, *article_and_copy())
        engine.apply(engine.correct([Correction(article_and_copy()[1].id, "", "unique")]).changes)
        assert originals(engine, repeat()) == ["b"]


@pytest.mark.parametrize(("copy_id", "original"), [("a", "a"), ("b", None)])
def test_only_what_was_withheld_under_an_id_is_withheld_under_it_again(copy_id, original):
    text = f"{ARTICLE} #news" if copy_id == "a" else EDITED
    feed = [Document("a", ARTICLE, time=START), Document(copy_id, text, time=START + 1000), repeat("a", text=text)]
    with Engine() as engine:
        assert originals(engine, *feed) == [None, "a", original]


def test_a_withheld_text_that_corrects_its_own_id_is_delivered():
    five, six = (f"The storm injured {count} people. {ARTICLE}" for count in (5, 6))
    feed = [Document("a", five), Document("b", f"{five} Share this"), Document("a", six)]
    with Engine() as engine:
        assert originals(engine, *feed, Document("a", f"{five} Share this")) == [None, "a", None, None]


def feed_of_repeats(seed, ids):
    """Draws 200 messages from 60 texts, many of them edits of each other. Dates are often over a window apart."""
    rng, texts = random.Random(seed), busy_feed(seed, 60)
    return [
        replace(
            rng.choice(texts[: 5 + row]),
            id=str(rng.randrange(ids) if ids else row),
            time=START + (rng.randrange(-3, 4) * HOUR if row % 3 == 2 else row * 1000),
            source=f"feed:0:{row}",
        )
        for row in range(200)
    ]


def in_batches_with_flushes(documents, seed):
    rng, verdicts = random.Random(seed), []
    with Engine(index=IndexSettings("2h")) as engine:
        for batch in in_random_batches(documents, rng, rng.choice([10, 200])):
            verdicts += check(engine, *batch).verdicts
            if rng.random() < 0.1:
                engine.flush()
    return verdicts


@settings(max_examples=10, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6))
def test_every_identical_text_has_one_original(seed):
    """Each comes from an outlet of its own, so none can be one source's return to an earlier state."""
    documents, first = [replace(each, outlet=each.id) for each in feed_of_repeats(seed, ids=None)], {}
    for document, verdict in zip(documents, in_batches_with_flushes(documents, seed), strict=True):
        text = document.scope, document.title, document.text
        if text in first:
            assert verdict.duplicate_of == first[text]
        first[text] = verdict.duplicate_of or document.id


@settings(max_examples=4, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6), ids=st.sampled_from([8, 40]))
def test_repeats_under_few_ids_agree_with_plain_python(seed, ids):
    documents, plain = feed_of_repeats(seed, ids), PlainIndex(Analyzer(MatchSettings()).method, 2 * HOUR)
    withheld = [v.original_source if v.is_duplicate else None for v in in_batches_with_flushes(documents, seed)]
    assert withheld == [plain.check(document)[0] for document in documents]
