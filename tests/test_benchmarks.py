"""The benchmarks are not timed here, but what they run on must still be made."""

from benchmarks.corpus import generate


def test_made_up_articles_differ():
    for language in ("zh", "en"):
        assert len({article["text"] for article in next(generate(50, language))}) > 25
