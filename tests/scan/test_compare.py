import json
import textwrap

import pytest

from tests.feeds.samples import ORCHARD, PORT
from tests.scan.commands import streamdedup


def compare(*arguments):
    return json.loads(streamdedup("compare", "--json", *arguments).stdout)


def test_json_has_the_verdict_the_evidence_and_the_differences():
    result = compare("Dam repairs cost 4.2 million pounds in all", "Dam repairs cost 6.8 million pounds in all")
    assert (result["verdict"], result["title_diff"]) == ("unique", [])
    assert result["text_diff"][1:3] == [["dropped", "4.2"], ["added", "6.8"]]
    assert 0 <= result["score"] < 0.5 < result["similarity"] < 1
    assert result["reason"]
    assert result["evidence"]
    assert len(set(result["fingerprints"])) == 2


@pytest.mark.parametrize("method", ["simhash", "sentences", "exact"])
def test_a_simple_method_scores_above_a_half_exactly_when_it_finds_a_duplicate(method):
    laters = [PORT, f"{PORT} Sunday.", PORT[: len(PORT) // 2], PORT.replace("e", "a", 6), ORCHARD]
    results = [compare(PORT, later, "--method", method, "--weights", "equal") for later in laters]
    assert [result["score"] > 0.5 for result in results] == [result["verdict"] == "duplicate" for result in results]
    assert (results[0]["score"], results[-1]["score"]) == (1, 0)


@pytest.mark.parametrize("repeats", [1, 40])
def test_lines_wrapped_elsewhere_leave_only_the_changed_words_marked(repeats):
    text = " ".join(f"Report {number}: {PORT}" for number in range(repeats))
    pieces = compare(textwrap.fill(text, 60), textwrap.fill(f"U.S. {text} Ends", 47), "--method", "exact")["text_diff"]
    marked = [(change, piece.strip()) for change, piece in pieces if change != "same" and piece.strip()]
    assert marked == [("added", "U.S."), ("added", "Ends")]
