"""Verdicts depend on the order of the messages, their times and the settings, and on nothing else."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from streamdedup import Deduplicator, Document, IndexSettings, MatchSettings
from streamdedup.arrays.fingerprints import Fingerprints
from streamdedup.index.changes import Changes
from tests.support.made_up import busy_feed, in_random_batches, prose

WINDOW = IndexSettings(window=timedelta(minutes=150))
each_method = pytest.mark.parametrize("method", ["hybrid", "simhash", "sentences", "exact"])


def one_at_a_time(documents, match):
    with Deduplicator(None, match, WINDOW) as dedup:
        verdicts = []
        for document in documents:
            decided, changes = dedup.decide([document])
            dedup.apply(changes)
            verdicts += decided
        return verdicts


@each_method
@pytest.mark.parametrize("seed", range(3))
def test_batch_size_sweeps_and_restarts_change_no_verdict(method, seed, tmp_path):
    rng, match, documents = random.Random(seed), MatchSettings(method=method), busy_feed(seed, 900, minutes_apart=1)
    verdicts = []
    for session in in_random_batches(documents, rng, 600):
        with Deduplicator(tmp_path, match, WINDOW) as dedup:
            for batch in in_random_batches(session, rng, rng.choice([10, 500])):
                verdicts += dedup.check_many(batch)
    assert verdicts == one_at_a_time(documents, match)
    assert 50 < sum(verdict.is_duplicate for verdict in verdicts) < 600


@each_method
def test_an_index_restored_from_a_trimmed_changelog_goes_on_alike(method):
    rng, match, documents = random.Random(7), MatchSettings(method=method), busy_feed(7, 900, minutes_apart=1)
    with Deduplicator(None, match, WINDOW) as original, Deduplicator(None, match, WINDOW) as restored:
        changelog = []
        for batch in in_random_batches(documents[:600], rng, 60):
            changes = original.decide(batch)[1]
            original.apply(changes)
            forgetting = original.forget(number for number, _, _ in changes.documents() if rng.random() < 0.1)
            original.apply(forgetting)
            changelog += changes.encode(3000) + forgetting.encode(3000)
        assert max(map(len, changelog)) <= 3000
        kept = [value for value in changelog if Changes.decode([value]).last_number >= original.first_live_number]
        assert len(kept) < len(changelog) / 2
        for values in in_random_batches(kept, rng, 8):
            restored.apply(Changes.decode(values))
        assert restored.check_many(documents[600:]) == original.check_many(documents[600:])


@each_method
def test_fingerprints_made_in_other_threads_and_sent_as_bytes_give_the_same_verdicts(method):
    documents = busy_feed(8, 400)
    with Deduplicator(match=MatchSettings(method=method)) as dedup, ThreadPoolExecutor(4) as pool:
        batches = pool.map(dedup.method.fingerprint, in_random_batches(documents, random.Random(8), 30))
        prints = Fingerprints.join([part for batch in batches for part in batch.split()])
        bare = [Document(document.id, "", source=document.source) for document in documents]
        assert dedup.decide(dedup.prepare(bare, prints))[0] == dedup.decide(documents)[0]


def test_a_long_chain_of_edits_is_judged_alike_in_one_batch():
    rng = random.Random(9)
    words = prose(rng, 2000).split()
    documents = [Document(str(start), " ".join(words[start : start + 120])) for start in range(0, 1800, 3)]
    with Deduplicator() as dedup:
        assert dedup.check_many(documents) == one_at_a_time(documents, MatchSettings())


@each_method
def test_a_duplicate_names_a_unique_message_of_its_scope_and_window(method):
    documents = busy_feed(10, 900, minutes_apart=1)
    with Deduplicator(None, MatchSettings(method=method), WINDOW) as dedup:
        verdicts = dedup.check_many(documents)
    delivered = {}
    for document, verdict in zip(documents, verdicts, strict=True):
        if verdict.is_duplicate:
            original = delivered[verdict.original_source]
            assert (original.id, original.scope) == (verdict.duplicate_of, document.scope)
            assert abs(original.time - document.time) < 150 * 60_000
        else:
            delivered[document.source] = document


@pytest.mark.parametrize("method", ["hybrid", "simhash"])
def test_how_often_postings_are_filed_changes_no_verdict(method):
    match, documents = MatchSettings(method=method, blocks=5), busy_feed(11, 16_000)
    with Deduplicator(None, match, IndexSettings(memory=16 << 20)) as small, Deduplicator(None, match) as large:
        verdicts = [
            v for batch in in_random_batches(documents, random.Random(11), 900) for v in small.check_many(batch)
        ]
        assert verdicts == large.check_many(documents)
        assert small._index.head.filed > large._index.head.filed == 0


@pytest.mark.parametrize("window", [None, timedelta(hours=30)])
def test_preparing_batches_far_ahead_in_other_threads_changes_no_verdict(window):
    documents = busy_feed(13, 30_000)
    batches, verdicts = list(in_random_batches(documents, random.Random(13), 900)), []
    with Deduplicator(index=IndexSettings(window, memory=16 << 20)) as dedup, ThreadPoolExecutor(2) as pool:
        ahead = [pool.submit(dedup.prepare, batch) for batch in batches[:5]]
        for at in range(len(batches)):
            decided, changes = dedup.decide(ahead[at].result())
            ahead += [pool.submit(dedup.prepare, batch) for batch in batches[at + 5 : at + 6]]
            dedup.apply(changes)
            dedup.sweep()
            verdicts += decided
        assert dedup._index.head.filed
    with Deduplicator(index=IndexSettings(window)) as reference:
        assert verdicts == reference.check_many(documents)


def test_a_crash_between_filing_postings_and_noting_it_changes_no_verdict(tmp_path):
    documents = busy_feed(12, 1500)
    with Deduplicator(tmp_path) as dedup:
        verdicts = dedup.check_many(documents[:500])
        dedup._index.file_recent()
        verdicts += dedup.check_many(documents[500:1000])
        dedup._index._start_filing()
        dedup._index._filing.written.result()
        dedup._index._filing = None
    with Deduplicator(tmp_path) as dedup, Deduplicator() as undisturbed:
        assert verdicts + dedup.check_many(documents[1000:]) == undisturbed.check_many(documents)
        assert dedup.check_many(documents) == undisturbed.check_many(documents)
