"""Verdicts depend on the order of the messages, their times and the settings, and on nothing else."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from streamdedup import Deduplicator, Document, IndexSettings, MatchSettings
from streamdedup.engine.analysis import Analyzer
from streamdedup.engine.engine import Engine
from streamdedup.index.changes import Changes
from tests.engine.reference import PlainIndex
from tests.support.made_up import busy_feed, in_random_batches, prose

MINUTE = 60_000
WINDOW = IndexSettings(window=timedelta(minutes=150))
each_method = pytest.mark.parametrize("method", ["hybrid", "simhash", "sentences", "exact"])


def check(engine, documents):
    decision = engine.decide(engine.prepare(documents))
    engine.apply(decision.changes)
    engine.sweep()
    return decision


def links_of(verdicts):
    return [(v.original_source, None) if v.is_duplicate else (None, v.original_source) for v in verdicts]


def by_the_reference(documents, match):
    index = PlainIndex(Analyzer(match).method, 150 * MINUTE)
    return [index.check(document) for document in documents]


@each_method
@settings(max_examples=6, phases=[Phase.generate])
@given(seed=st.integers(0, 10**6), minutes_apart=st.sampled_from([1, 0, 7]), largest=st.sampled_from([300, 10]))
def test_search_ranking_and_expiry_agree_with_plain_python(method, seed, minutes_apart, largest):
    match, documents = MatchSettings(method=method), busy_feed(seed, 300, minutes_apart)
    with Deduplicator(None, match, WINDOW) as dedup:
        batches = in_random_batches(documents, random.Random(seed), largest)
        verdicts = [verdict for batch in batches for verdict in dedup.check_many(batch)]
    assert links_of(verdicts) == by_the_reference(documents, match)
    assert any(verdict.is_duplicate for verdict in verdicts)


def test_a_long_chain_of_edits_under_few_ids_is_judged_alike_in_one_batch():
    words = prose(random.Random(9), 1100).split()
    documents = [
        Document(str(start // 90), " ".join(words[start : start + 120]), source=f"feed:0:{start}")
        for start in range(0, 900, 3)
    ]
    with Deduplicator() as dedup:
        assert links_of(dedup.check_many(documents)) == by_the_reference(documents, MatchSettings())


@each_method
def test_batch_size_sweeps_and_restarts_change_no_verdict(method, tmp_path):
    rng, match, documents = random.Random(1), MatchSettings(method=method), busy_feed(1, 900, minutes_apart=1)
    verdicts = []
    for session in in_random_batches(documents, rng, 400):
        with Deduplicator(tmp_path, match, WINDOW) as dedup:
            for batch in in_random_batches(session, rng, rng.choice([3, 50])):
                verdicts += dedup.check_many(batch)
    with Deduplicator(None, match, WINDOW) as at_once:
        assert verdicts == at_once.check_many(documents)
    assert 50 < sum(verdict.is_duplicate for verdict in verdicts) < 600


@each_method
def test_an_index_restored_from_a_trimmed_changelog_goes_on_alike(method):
    rng, match, documents = random.Random(7), MatchSettings(method=method), busy_feed(7, 900, minutes_apart=1)
    with Engine(None, match, WINDOW) as original, Engine(None, match, WINDOW) as restored:
        transactions = []
        for batch in in_random_batches(documents[:600], rng, 60):
            changes = check(original, batch).changes
            forgetting = original.forget(number for number in changes.numbers.tolist() if rng.random() < 0.1).changes
            original.apply(forgetting)
            transactions += [changes.encode(5000), forgetting.encode(5000)]
        assert max(len(value) for values in transactions for value in values) <= 5000
        kept = [each for each in transactions if Changes.decode(each).last_number >= original.first_needed_number]
        assert len(kept) < len(transactions) / 2
        for some in in_random_batches(kept, rng, 4):
            restored.apply(Changes.decode([value for values in some for value in values]))
        assert check(restored, documents[600:]).verdicts == check(original, documents[600:]).verdicts


@each_method
def test_an_analysis_made_in_other_threads_and_sent_as_bytes_gives_the_same_verdicts(method):
    documents = busy_feed(8, 400)
    with Engine(match=MatchSettings(method=method)) as engine, ThreadPoolExecutor(4) as pool:
        batches = pool.map(engine.analyzer.analyze, in_random_batches(documents, random.Random(8), 30))
        analysis = engine.analyzer.join([part for batch in batches for part in batch.split()])
        bare = [replace(document, text="") for document in documents]
        assert engine.decide(engine.prepare(bare, analysis)).verdicts == check(engine, documents).verdicts


@each_method
def test_a_duplicate_names_a_unique_message_of_its_scope(method):
    documents = busy_feed(10, 900, minutes_apart=1)
    with Deduplicator(None, MatchSettings(method=method), WINDOW) as dedup:
        verdicts = dedup.check_many(documents)
    delivered = {}
    for document, verdict in zip(documents, verdicts, strict=True):
        if verdict.is_duplicate:
            original, its_verdict = delivered[verdict.original_source]
            assert (original.id, original.scope) == (verdict.duplicate_of, document.scope)
            assert (verdict.nearest, verdict.story, verdict.version) == (
                original.id,
                its_verdict.story,
                its_verdict.version,
            )
        else:
            delivered[document.source] = document, verdict


@each_method
def test_a_query_gives_the_verdict_that_the_message_would_get_next(method):
    documents = busy_feed(14, 260, minutes_apart=1)
    with Engine(None, MatchSettings(method=method), WINDOW) as engine:
        check(engine, documents[:200])
        next_in_turn = [engine.decide(engine.prepare([document])).verdicts[0] for document in documents[200:]]
        assert engine.query(documents[200:]) == next_in_turn


@pytest.mark.parametrize("window", [None, timedelta(hours=30)])
def test_frequent_flushes_and_batches_prepared_far_ahead_change_no_verdict(window):
    documents = busy_feed(13, 20_000, minutes_apart=1 if window else 0)
    batches, verdicts = list(in_random_batches(documents, random.Random(13), 900)), []
    with Engine(index=IndexSettings(window, memory=16 << 20)) as engine, ThreadPoolExecutor(2) as pool:
        ahead = [pool.submit(engine.prepare, batch) for batch in batches[:5]]
        for at in range(len(batches)):
            decision = engine.decide(ahead[at].result())
            ahead += [pool.submit(engine.prepare, batch) for batch in batches[at + 5 : at + 6]]
            engine.apply(decision.changes)
            engine.sweep()
            verdicts += decision.verdicts
        assert engine.index.head.flushed
    with Deduplicator(index=IndexSettings(window)) as roomy:
        assert verdicts == roomy.check_many(documents)


def test_a_crash_between_flushing_postings_and_noting_it_changes_no_verdict(tmp_path):
    documents = busy_feed(12, 1500)
    with Engine(tmp_path / "flushed") as engine:
        verdicts = check(engine, documents[:500]).verdicts
        engine.flush()
        verdicts += check(engine, documents[500:1000]).verdicts
    shutil.copytree(tmp_path / "flushed", tmp_path / "crashed")
    with Engine(tmp_path / "flushed") as flushed, Engine(tmp_path / "crashed") as crashed:
        flushed.flush()
        buckets = flushed.index.store.items_between(b"\x80", b"\xff" * 9, 10**6)
        crashed.index.store.ingest([list(zip(*buckets, strict=True))])
    with Deduplicator(tmp_path / "crashed") as dedup, Deduplicator() as undisturbed:
        assert verdicts + dedup.check_many(documents[1000:]) == undisturbed.check_many(documents)
        assert dedup.check_many(documents) == undisturbed.check_many(documents)
