"""Diffs of whole texts, as the console and the reports show them."""

import random

import pytest

from streamdedup.text.diff import diff, fold_unchanged
from streamdedup.web.pages import language_for


def side(pieces, without):
    return "".join(text for change, text in pieces if change != without)


def long_text(chance, kind):
    sentence = {
        "English": lambda: f"Berth {chance.randrange(10**6)} is open, says the port. ",
        "Chinese": lambda: "".join(chr(chance.randrange(0x4E00, 0x5E00)) for _ in range(12)) + "。",
        "no punctuation": lambda: f"w{chance.randrange(10**9)} ",
    }[kind]
    return [sentence() for _ in range(5000)]


@pytest.mark.parametrize("kind", ["English", "Chinese", "no punctuation"])
def test_a_few_edits_anywhere_in_a_long_text_are_all_that_is_marked(kind):
    chance = random.Random(1)
    parts = long_text(chance, kind)
    earlier = "".join(parts)
    for place in (0, 2500, 4999):
        parts[place] = f"NEW{place} {parts[place]}"
    later = "".join(parts)
    pieces = diff(earlier, later)
    assert (side(pieces, "added"), side(pieces, "dropped")) == (earlier, later)
    assert [text.strip() for change, text in pieces if change != "same" and text.strip()] == [
        "NEW0",
        "NEW2500",
        "NEW4999",
    ]
    in_view = [row for row in fold_unchanged(pieces) if not row.is_folded]
    assert sum(len(text) for row in in_view for _, text in row.pieces) < 1000


def test_a_line_added_to_a_text_that_only_repeats_itself_is_found():
    pieces = diff("No news, again. " * 5000, "No news, again. " * 2500 + "Dam opens. " + "No news, again. " * 2500)
    assert [text.strip() for change, text in pieces if change != "same"] == ["Dam opens."]


def test_folding_loses_no_word_of_either_text():
    chance = random.Random(2)
    words = ["dam", "the", "opens,", "大桥", "通车。", "\n", "סכר", "4.2"]
    for _ in range(200):
        earlier = chance.choices(words, k=chance.randrange(300))
        later = [word if chance.random() > 0.02 else chance.choice(["", "new words here"]) for word in earlier]
        shown = [piece for row in fold_unchanged(diff(" ".join(earlier), " ".join(later))) for piece in row.pieces]
        for text, without in ((earlier, "added"), (later, "dropped")):
            assert "".join(side(shown, without).split()) == "".join("".join(text).split())


@pytest.mark.parametrize(
    ("header", "language"),
    [("", "en"), ("zh-CN,zh;q=0.9,en;q=0.8", "zh"), ("en-GB,zh;q=0.5", "en"), ("fr, en;q=0.2, zh-TW;q=0.7", "zh")],
)
def test_the_language_is_the_one_that_the_browser_ranks_higher(header, language):
    assert language_for(header) == language
