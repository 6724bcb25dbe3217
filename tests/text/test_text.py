import random
import subprocess
import sys

import pytest

from streamdedup import Deduplicator, Document, MatchSettings
from streamdedup.text.characters import fold
from streamdedup.text.diff import diff

AWKWARD = "aeZ sing09.,-/ '\n(|)_十万一两不的ﬃ½ßİ\u0301\u200b\0\ud83d🎉\U0010ffff\U00020000한ﷺ"


def test_folding():
    assert fold("Ｎｏ.１ 臺灣裡什麼 Straße ﬁ ٣\u200b\0\ud83d") == "no.1 台湾里什么 strasse fi 3"


def test_folding_twice_changes_nothing():
    everything = fold("".join(map(chr, range(0x110000))))
    assert fold(everything) == everything


@pytest.mark.parametrize("method", ["hybrid", "simhash", "sentences", "exact"])
def test_any_string_gets_a_verdict_and_is_a_duplicate_of_itself(method):
    rng = random.Random(0)
    texts = ["".join(rng.choices(AWKWARD, k=rng.choice([0, 1, 2, 5, 40, 90, 400]))) for _ in range(1200)]
    texts += [character * 3000 for character in AWKWARD] + ["1," * 3000, "1,000" * 900, "a." * 3000]
    documents = [Document(str(n), text, rng.choice(["", rng.choice(texts)])) for n, text in enumerate(texts)]
    with Deduplicator(match=MatchSettings(method=method)) as dedup:
        first = dedup.check_many(documents)
        again = dedup.check_many(d for d, verdict in zip(documents, first, strict=True) if not verdict.is_duplicate)
    assert len(again) > 500
    assert all(verdict.is_duplicate and verdict.similarity == 1 for verdict in again)


def test_exact_ignores_form_and_spacing_and_nothing_else():
    with Deduplicator(match=MatchSettings(method="exact")) as dedup:
        texts = ["https://example.org/a?p=1", "HTTPS://example.org/a?p=1\r\n", "https://example.org/a/p=1"]
        assert [dedup.check(text).is_duplicate for text in texts] == [False, True, False]


def test_sentences_wants_most_of_the_longest_in_any_order():
    long = [f"The {name} sentence goes on for rather longer than the short ones do." for name in ("1st", "2nd", "3rd")]
    other = "Quite another sentence takes its place and also runs on for a good while."
    with Deduplicator(match=MatchSettings(method="sentences")) as dedup:
        dedup.check(" ".join([*long, "Short one."]))
        assert dedup.check(" ".join(["By a reporter.", long[2], long[0], other])).reason.startswith("2 of its 3")
        assert dedup.check(" ".join([long[1], long[0], other])).is_duplicate
        assert not dedup.check(" ".join([long[0], other, other.replace("good", "fair")])).is_duplicate


def test_a_diff_spells_out_both_texts():
    rng = random.Random(1)
    for _ in range(300):
        earlier = "".join(rng.choices(AWKWARD, k=rng.randint(0, 60)))
        later = "".join(rng.choice([character] * 9 + ["", "x"]) for character in earlier)
        pieces = diff(earlier, later)
        assert "".join(text for change, text in pieces if change != "added") == earlier
        assert "".join(text for change, text in pieces if change != "dropped") == later


def compare(*arguments):
    return subprocess.run([sys.executable, "-m", "streamdedup", "compare", *arguments], capture_output=True, text=True)


def test_compare_shows_the_verdict_the_evidence_and_the_difference_as_text(tmp_path):
    (tmp_path / "a.json").write_text('{"text": "Dam repairs cost 4.2 million pounds in all"}')
    shown = compare(tmp_path / "a.json", "Dam repairs cost 6.8 million pounds in all [red]\x1b").stdout
    assert "unique" in shown
    assert "[-4.2-]{+6.8+}" in shown
    assert "[red]" in shown
    assert "\x1b" not in shown
    assert "duplicate" in compare("柳溪大桥今日通车", "柳溪大橋今日通車", "--method", "simhash").stdout


@pytest.mark.parametrize(("argument", "cause"), [("missing.txt", "cannot read missing.txt"), (" ", "dead letter")])
def test_compare_refuses_what_it_cannot_judge(argument, cause):
    done = compare("some text", argument)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr
