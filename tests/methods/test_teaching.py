"""What corrections teach, and that the shipped judge is the one that its rows give. All text is made up."""

import json
import random

from streamdedup import Deduplicator, Document
from streamdedup.methods.hybrid.forest import MODEL_PATH
from tests.methods.test_articles import ARTICLE, TITLE
from tests.support.made_up import prose
from training.fit import fit_model, read_rows

NOTICE = "Nightly export of the {} ledger to the archive finished without errors in batch {}"


def notice(number, ledger="sales", scope=""):
    return Document(f"{ledger} {number}", NOTICE.format(ledger, number), scope=scope)


def teach_that_batch_numbers_are_noise(dedup):
    assert not any(verdict.is_duplicate for verdict in dedup.check_many([notice(n) for n in range(100, 105)]))
    for number in range(104, 100, -1):
        dedup.correct(f"sales {number}", "duplicate")


def test_a_few_corrections_settle_a_template_and_outlast_a_restart(tmp_path):
    with Deduplicator(tmp_path) as dedup:
        teach_that_batch_numbers_are_noise(dedup)
    with Deduplicator(tmp_path) as dedup:
        assert dedup.check_many([notice(731)])[0].is_duplicate


def test_they_reach_no_other_scope_and_no_other_kind_of_message():
    rates = [Document(rate, f"Tarn Bank cuts its lending rate to {rate} pct") for rate in ("4.5", "4.25")]
    articles = [Document(cost, ARTICLE.replace("4.2", cost), TITLE) for cost in ("4.2", "6.8")]
    with Deduplicator() as dedup:
        teach_that_batch_numbers_are_noise(dedup)
        verdicts = dedup.check_many([notice(1, scope="b"), notice(2, scope="b"), *rates, *articles])
    assert not any(verdict.is_duplicate for verdict in verdicts)


def test_undoing_them_removes_the_lesson():
    with Deduplicator() as dedup:
        teach_that_batch_numbers_are_noise(dedup)
        for number in range(101, 105):
            dedup.correct(f"sales {number}", None)
        assert not dedup.check_many([notice(731)])[0].is_duplicate


def test_corrections_in_one_direction_leave_other_copies_caught():
    rng = random.Random(1)
    texts = [f"{prose(rng, 120)}." for _ in range(11)]
    pairs = [[Document(f"a{n}", text), Document(f"b{n}", f"{text} (Reuters)")] for n, text in enumerate(texts)]
    with Deduplicator() as dedup:
        for pair in pairs[:10]:
            assert dedup.check_many(pair)[1].is_duplicate
            assert not dedup.correct(pair[1].id, "unique").is_duplicate
        assert dedup.check_many(pairs[10])[1].is_duplicate


def test_corrected_copies_do_not_withhold_a_pair_that_has_less_in_common_than_they_do():
    rng = random.Random(2)

    def pair(name, swapped):
        words = prose(rng, 16).split()
        edited = [prose(rng, 1) if at in swapped else word for at, word in enumerate(words)]
        return [Document(f"{name}-{side}", " ".join(each), outlet=side) for side, each in (("a", words), ("b", edited))]

    loose = [document for number in range(40) for document in pair(f"loose {number}", (3, 12))]
    with Deduplicator() as untaught:
        before = {each.id for each in untaught.check_many(loose) if each.is_duplicate}
    with Deduplicator() as dedup:
        for number in range(40):
            swapped, verdict = ((12,), "duplicate") if number % 2 else ((1, 5, 6, 10, 14), "unique")
            dedup.correct(dedup.check_many(pair(number, swapped))[1].id, verdict)
        close = dedup.check_many([document for number in range(40) for document in pair(f"close {number}", (12,))])
        assert sum(each.is_duplicate for each in close) > 30
        assert {each.id for each in dedup.check_many(loose) if each.is_duplicate} <= before


def test_the_shipped_model_is_the_fit_of_the_committed_rows():
    shipped = json.loads(MODEL_PATH.read_bytes())
    assert json.loads(json.dumps(fit_model(read_rows(), shipped["shifts"]))) == shipped
