"""The fitted judge, as users meet it: thresholds, ignored patterns, ids, and reasons."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdedup import Deduplicator, Document, MatchSettings
from streamdedup.errors import SettingsError
from streamdedup.methods.base import Pairs
from streamdedup.methods.catalogue import build_method
from streamdedup.methods.hybrid.forest import MODEL_PATH, Model
from tests.methods.test_articles import ARTICLE, PARAGRAPHS, TITLE
from training.cases import read_lines

UNSEEN = list(read_lines(Path(__file__).with_name("unseen_pairs.txt")))
HYBRID = build_method(MatchSettings())


def verdicts(*texts, title="", id=None, **settings):
    with Deduplicator(match=MatchSettings(**settings)) as dedup:
        return dedup.check_many(Document(id or str(n), text, title) for n, text in enumerate(texts))


def judged(pairs):
    """The method's relation, similarity, score and reason for each pair."""
    documents = [document for pair in pairs for document in pair]
    *figures, findings = HYBRID.judge(Pairs.of(HYBRID.fingerprint(documents), documents))
    return list(zip(*figures, HYBRID.reasons(findings), HYBRID.changes(findings), strict=True))


def test_pairs_that_the_fit_never_saw_are_nearly_all_judged_rightly():
    documents = [Document(each.id, each.text, scope=str(n)) for n, case in enumerate(UNSEEN) for each in case[:2]]
    with Deduplicator() as dedup:
        later = dedup.check_many(documents)[1::2]
    wrong = [
        b.text for (_, b, label), found in zip(UNSEEN, later, strict=True) if found.is_duplicate != (label == "copy")
    ]
    assert len(wrong) <= len(UNSEEN) // 20, wrong


def test_the_threshold_is_the_least_score_of_a_duplicate_and_strictness_names_three():
    pair = "Tarn Valley dam reopens to anglers after repairs", "Tarn Valley dam reopens after repairs"
    score = verdicts(*pair)[1].score
    assert 0 < score < 1
    assert verdicts(*pair, threshold=score, strictness="strict")[1].is_duplicate
    assert not verdicts(*pair, threshold=score + 0.001, strictness="loose")[1].is_duplicate
    strict, balanced, loose = (MatchSettings(strictness=name).least_score for name in ("strict", "balanced", "loose"))
    assert strict > balanced > loose


@pytest.mark.parametrize(
    "pair",
    [
        ("Rada miasta poprze budowę nowej drogi", "Rada miasta nie poprze budowę nowej drogi"),
        (ARTICLE, ARTICLE.replace("will return", "will never return")),
        ("https://pics.example/a.jpg", "https://pics.example/b.jpg"),
    ],
)
def test_no_threshold_lets_a_negation_or_another_picture_be_withheld(pair):
    assert not verdicts(*pair, threshold=0.0001)[1].is_duplicate


@pytest.mark.parametrize(
    "settings",
    [
        {"threshold": 0},
        {"threshold": 1.5},
        {"threshold": float("nan")},
        {"ignore_pattern": ("(",)},
        {"ignore_pattern": ("x*",)},
        {"ignore_pattern": "abc"},
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_name(settings):
    with pytest.raises(SettingsError, match=r"threshold|ignore-pattern"):
        MatchSettings(**settings)


@pytest.mark.parametrize("method", ["hybrid", "exact"])
def test_an_ignored_pattern_is_no_difference_and_never_empties_a_message(method):
    texts = "Dam reopens to anglers, job 1,204", "Dam reopens to anglers, job 77", "job 5", "job 6"
    assert not any(verdict.is_duplicate for verdict in verdicts(*texts, method=method))
    found = verdicts(*texts, method=method, ignore_pattern=(r"job [\d,]{1,9}",))
    assert [verdict.duplicate_of for verdict in found] == [None, "0", None, None]


def test_a_pattern_added_later_needs_no_rebuild_and_hides_no_identical_text(tmp_path):
    text = "Dam reopens today, job 1204 of the Tarn Valley water board"
    with Deduplicator(tmp_path) as dedup:
        dedup.check(text, id="a")
    with Deduplicator(tmp_path, MatchSettings(ignore_pattern=(r"job .*",))) as dedup:
        assert dedup.check(text, id="b").duplicate_of == "a"


def test_only_the_same_text_is_called_so_however_it_is_spaced():
    text = "Harbour staff return to the front lines of the oil spill"
    _, respaced, punctuated = verdicts(text, text.replace("front lines", "frontlines"), f"{text}!")
    assert respaced.reason == "the same text"
    assert punctuated.is_duplicate
    assert punctuated.reason.startswith("the same words")


def test_a_message_that_is_only_a_link_is_told_by_its_canonical_address():
    links = ["https://a.example/Dam?utm_source=feed", "http://www.a.example/Dam", "https://a.example/dam"]
    assert [verdict.duplicate_of for verdict in verdicts(*links)] == [None, "0", None]


@pytest.mark.parametrize(
    ("change", "is_news"),
    [
        (lambda text: text.replace("4.2", "4.21"), True),
        (lambda text: f"{text} Two died.", True),
        (lambda text: f"{text} He died.", True),
        (lambda text: text.replace("Monday", "Sunday"), True),
        (lambda text: text.replace("Shopkeepers in the village", "Shopkeepers in the vilage"), True),
        (lambda text: text.replace("9:15", "11:40").replace("31 views", "507 views"), False),
    ],
)
def test_under_the_same_id_a_changed_fact_gets_through_and_noise_does_not(change, is_news):
    page = f"Updated 4 May 2031 9:15 | 31 views\n{ARTICLE}"
    verdict = verdicts(page, change(page), title=TITLE, id="a")[1]
    assert (verdict.updates, verdict.duplicate_of) == (("a", None) if is_news else (None, "a"))


def test_a_headline_or_a_teaser_after_its_article_is_a_duplicate():
    later = [Document("headline", "", TITLE), Document("teaser", PARAGRAPHS[0][:131] + "… Read more", TITLE)]
    with Deduplicator() as dedup:
        found = dedup.check_many([Document("a", ARTICLE, TITLE), *later])
    assert [verdict.duplicate_of for verdict in found] == [None, "a", "a"]


def test_one_body_under_unrelated_titles_is_neither_a_copy_nor_an_update():
    titles = ["Ferry fares frozen for a year", "Orchard growers test pollen drones"]
    with Deduplicator() as dedup:
        verdict = dedup.check_many(Document(title, ARTICLE, title) for title in titles)[1]
    assert (verdict.verdict, verdict.updates) == ("unique", None)
    assert f'"{titles[1]}" in place of "{titles[0]}"' in verdict.reason


PIECES = "dam not A 3.10 10:30 May @a #b $C rt: https://t.example/x … - | 2 views 不 上 库 [话] 🎉 Ã© \n"
TEXTS = st.lists(st.sampled_from([*PIECES.split(" "), ARTICLE]), max_size=9).map(" ".join)
DOCUMENTS = st.builds(Document, st.sampled_from("ab"), TEXTS, TEXTS)


@given(st.lists(st.tuples(DOCUMENTS, DOCUMENTS), min_size=2, max_size=5))
def test_a_pair_is_fingerprinted_and_judged_alike_alone_and_in_a_batch(pairs):
    assert judged(pairs) == [judged([pair])[0] for pair in pairs]
    documents = [document for pair in pairs for document in pair]
    assert HYBRID.fingerprint(documents).split() == [HYBRID.fingerprint([each]).split()[0] for each in documents]


def test_the_forest_kernel_agrees_with_a_walk_down_each_tree():
    data = json.loads(MODEL_PATH.read_text())
    signals = np.random.default_rng(0).exponential(0.5, (20, len(data["signals"]))).astype(np.float32)

    def log_odds(row):
        total = 0
        for columns, cuts, leaves in data["brief"]:
            node = 0
            while node < len(columns):
                node = 2 * node + (2 if row[columns[node]] > cuts[node] else 1)
            total += leaves[node - len(columns)]
        return total

    expected = [log_odds(row) for row in signals]
    assert Model.shipped().brief.log_odds(signals) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("hours", "is_duplicate"), [(3, True), (150, False)])
def test_a_notice_about_a_ticker_with_another_link_is_a_copy_only_soon_after(hours, is_duplicate):
    notice = "$TRN - Tarn Foods files a report on its directors' holdings https://t.example/Xk{}Qz"
    with Deduplicator() as dedup:
        found = dedup.check_many(
            Document(str(at), notice.format(at), time=10**12 + at * 3_600_000) for at in (0, hours)
        )
    assert found[1].is_duplicate == is_duplicate


@pytest.mark.parametrize(
    ("post", "is_duplicate"),
    [
        ("Shares that moved most in the last hour of trading $TRN {} https://t.example/a1", False),
        ("Upland Mills plans a second bakery by the harbour https://t.example/a1 $TRN {}", True),
    ],
)
def test_tickers_are_the_news_where_they_end_a_sentence_and_not_after_a_link(post, is_duplicate):
    assert verdicts(post.format("$UPM $MOS"), post.format("$KSL $VLT"))[1].is_duplicate == is_duplicate


def test_a_lightly_edited_chinese_post_is_a_copy_unless_its_town_is_swapped():
    post = (
        "请大家注意，昨天夜里{}老城区的自来水主管道突然破裂，附近三条街道全部被淹，抢修人员已经赶到现场，"
        "预计周末之前都无法正常供水，请各位居民提前储水，互相转告。"
    )
    edited = "转发：" + post.replace("已经", "已").replace("各位", "")
    assert verdicts(post.format("柳州"), edited.format("柳州"))[1].is_duplicate
    assert not verdicts(post.format("柳州"), edited.format("扬州"))[1].is_duplicate


def test_a_pattern_that_would_never_finish_is_skipped_for_that_text(caplog):
    text = f"Ferry resumes on Monday {'a' * 60}!"
    with Deduplicator(match=MatchSettings(ignore_pattern=(r"(a|aa)+$",))) as dedup:
        verdicts = [dedup.check(text), dedup.check(text)]
    assert [verdict.is_duplicate for verdict in verdicts] == [False, True]
    assert "was not applied" in caplog.text


def test_a_text_s_neighbour_in_the_batch_does_not_change_how_it_is_read():
    places = [Document(name, f"{name} opens a new customs post on its border road") for name in ("Nigeria", "Niger")]
    neighbours = [(Document("a", text), Document("b", f"! {text}")) for text in ("Ferry 7", "Ferry 77")]
    assert judged([neighbours[0], places, neighbours[1]])[1] == judged([places])[0]


def test_a_huge_text_with_no_full_stops_and_many_edits_gives_changes_of_a_bounded_size():
    words = ["".join(letters) for letters in np.random.default_rng(0).choice(list("bcdfghaeiou"), (100_000, 7))]
    edited = [*words[:50_000], "ferry", *words[50_001:]]
    changes = verdicts(" ".join(words), " ".join(edited), id="a")[1].changes
    assert "ferry" in changes["added"][0]
    assert len(changes["added"][0].split()) < 500
