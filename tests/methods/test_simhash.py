import random
import subprocess
import sys

import numpy as np
import pytest

from streamdedup import (
    Deduplicator,
    MatchSettings,
    SettingsError,
    StateError,
    hamming_distance,
    simhash,
    similarity,
)
from streamdedup.methods.simhash.layouts import choose_layout
from streamdedup.methods.simhash.voting import vote
from streamdedup.text.segmenters import build_segmenter
from streamdedup.text.words import list_words
from tests.support.made_up import prose

STORY = "青川市轨道交通新线今天上午开通运营，连接城北新区与南湖机场，市民可凭交通卡或手机扫码进站。"


def settings(**changes):
    return MatchSettings(method="simhash", **changes)


def test_the_textbook_example_votes_001():
    hashes = np.array([0b101, 0b011, 0b100, 0b001, 0b110], np.uint64)
    assert vote(hashes, np.array([1, 2, 0, 3, 0])) == 0b001


def test_a_bit_is_one_only_where_its_sum_is_above_zero():
    rng = random.Random(1)
    for _ in range(50):
        hashes = [rng.getrandbits(64) for _ in range(rng.randint(1, 40))]
        weights = [rng.randint(0, 4) for _ in hashes]
        sums = [sum(w if h >> bit & 1 else -w for h, w in zip(hashes, weights, strict=True)) for bit in range(64)]
        assert vote(np.array(hashes, np.uint64), np.array(weights)) == sum((s > 0) << bit for bit, s in enumerate(sums))


def test_distance_and_similarity():
    assert hamming_distance(0b100111, 0b101010) == 3
    assert similarity(0b100111, 0b101010) == 1 - 3 / 64
    assert similarity(0, 2**128 - 1, bits=128) == 0


def test_width_case_script_and_invisible_characters_do_not_count():
    assert simhash("新款Ｎｏｖａ手機\u200b今日開售") == simhash("新款NOVA手机今日开售")


def test_one_repeated_word_does_not_decide():
    rng = random.Random(2)
    first, second = (simhash(prose(rng, 100) + " spam" * 2000) for _ in range(2))
    assert hamming_distance(first, second) > 10


def test_english_function_words_and_single_characters_count_but_little():
    rng = random.Random(3)
    text = prose(rng, 60)
    assert hamming_distance(simhash(text), simhash(text + " the of and")) <= 3
    assert simhash("涨") != simhash("跌")


def test_texts_without_words_have_fingerprints_of_their_own():
    assert len({simhash(text) for text in ("???", "!!!", "🎉", "🌧")}) == 4


def test_128_bits_are_two_independent_halves():
    wide = simhash(STORY, settings(bits=128))
    assert wide >> 64 == simhash(STORY)
    assert hamming_distance(wide >> 64, wide % 2**64) > 15


def test_stop_words_are_left_out(tmp_path):
    (tmp_path / "stop.txt").write_text("Advertisement\n广告\n", encoding="utf-8")
    chosen = settings(stop_words=tmp_path / "stop.txt")
    assert simhash("port reopens advertisement 广告", chosen) == simhash("port reopens", chosen)
    assert simhash("port reopens advertisement 广告") != simhash("port reopens")


def test_top_words_keeps_the_heaviest():
    assert simhash("the harbourmaster of it", settings(top_words=1)) == simhash("harbourmaster")


def test_equal_weights_ignore_counts_and_rarity():
    chosen = settings(weights="equal")
    assert simhash("the the the port reopens", chosen) == simhash("reopens port the", chosen)
    assert simhash("the harbourmaster of", chosen) != simhash("the harbourmaster of")


@pytest.mark.parametrize("segmenter", ["rjieba", "jieba"])
def test_words_of_any_script_and_of_a_user_dictionary(segmenter, tmp_path):
    (tmp_path / "words.txt").write_text("扫码进站 1000 v\n", encoding="utf-8")
    cut = build_segmenter(segmenter, tmp_path / "words.txt")
    assert list_words(["市民扫码进站。Порт открыт, 5G café"], cut)[0][:5] == [
        "市民",
        "扫码进站",
        "порт",
        "открыт",
        "5g",
    ]


def test_both_segmenters_give_one_fingerprint_on_ordinary_news():
    assert simhash(STORY, settings(segmenter="jieba")) == simhash(STORY)


def test_a_table_from_the_idf_command_makes_a_feeds_boilerplate_weightless(tmp_path):
    rng = random.Random(4)
    footer = prose(rng, 200)
    texts = [f"{prose(rng, 3)} {footer}" for _ in range(50)]
    (tmp_path / "feed.txt").write_text("\n".join(texts))
    made = subprocess.run([sys.executable, "-m", "streamdedup", "idf", tmp_path / "feed.txt"], capture_output=True)
    (tmp_path / "idf.txt").write_bytes(made.stdout)

    def duplicates(chosen):
        with Deduplicator(match=chosen) as dedup:
            return sum(dedup.check(text).is_duplicate for text in texts)

    assert duplicates(settings()) > 10
    assert duplicates(settings(idf_table=tmp_path / "idf.txt")) == 0


def test_a_bad_idf_table_names_its_line(tmp_path):
    (tmp_path / "idf.txt").write_text("port 3.5\nharbour many\n")
    with pytest.raises(SettingsError, match="line 2"):
        Deduplicator(match=settings(idf_table=tmp_path / "idf.txt"))


def test_an_edited_word_list_is_refused_by_an_index_made_with_the_old_one(tmp_path):
    words = tmp_path / "stop.txt"
    words.write_text("one\n")
    Deduplicator(tmp_path / "state", settings(stop_words=words)).close()
    words.write_text("two\n")
    with pytest.raises(StateError, match="stop-words"):
        Deduplicator(tmp_path / "state", settings(stop_words=words))


def test_the_layout_widens_with_the_expected_size():
    assert choose_layout(64, 3, 1_000_000).tables == 4
    assert choose_layout(64, 3, 50_000_000).tables == 10


@pytest.mark.parametrize("changes", [{"distance": 20}, {"distance": 3, "blocks": 3}, {"distance": 8, "blocks": 30}])
def test_a_layout_that_would_crawl_or_miss_is_refused(changes):
    with pytest.raises(SettingsError, match=r"--distance|blocks"):
        Deduplicator(match=settings(**changes))
