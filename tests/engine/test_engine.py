import random

import msgspec
import pytest

from streamdedup import Deduplicator, Document, MatchSettings, StateError
from streamdedup.engine.engine import Engine
from streamdedup.errors import CorruptStateError
from streamdedup.index.changes import Changes
from tests.support.made_up import prose

STORY = "Marlow Bay port reopens after the storm"
ARTICLE = prose(random.Random(0), 150)
URL = "https://news.example/Ports/17"


def check(engine, *documents):
    decision = engine.decide(engine.prepare(documents))
    engine.apply(decision.changes)
    return decision.verdicts


def with_toll(count):
    return f"The storm injured {count} people. {ARTICLE}"


def test_deciding_changes_nothing_until_it_is_applied_with_its_position(tmp_path):
    with Engine(tmp_path, owner={"app": "news"}) as engine:
        batch = engine.prepare([Document("a", STORY)])
        decision = engine.decide(batch)
        assert engine.decide(batch).verdicts == decision.verdicts
        engine.apply(decision.changes, b"offset 7")
        with pytest.raises(StateError, match="once"):
            engine.apply(decision.changes)
    with pytest.raises(StateError, match="app = news"):
        Engine(tmp_path, owner={"app": "sport"})
    with Engine(tmp_path, owner={"app": "news"}) as engine:
        assert engine.position == b"offset 7"
        assert engine.stats().disk_bytes > 0
        assert check(engine, Document("b", STORY))[0].duplicate_of == "a"
        engine.clear()
        assert (engine.position, engine.stats().documents) == (b"", 0)


def test_a_forgotten_document_suppresses_nothing():
    with Engine() as engine:
        check(engine, Document("a", STORY))
        engine.apply(engine.forget([engine.find("a")[0].number] * 2 + [12345]).changes)
        assert (engine.stats().documents, engine.find("a")) == (0, [])
        assert [v.duplicate_of for v in check(engine, Document("b", STORY), Document("c", STORY))] == [None, "b"]


@pytest.mark.parametrize("ids", [["a"] * 4, [URL, f"{URL}?utm_source=feed", f"{URL}?fbclid=1", f"{URL}#top"]])
def test_a_figure_corrected_back_under_the_same_id_is_delivered(ids):
    with Deduplicator() as dedup:
        verdicts = [dedup.check(with_toll(toll), id=id) for id, toll in zip(ids, (5, 6, 5, 5), strict=True)]
        assert dedup.check(with_toll(6), id="another outlet").is_duplicate
    assert [(v.verdict, v.version) for v in verdicts] == [("unique", 1), ("unique", 2), ("unique", 3), ("duplicate", 3)]
    assert len({verdict.story for verdict in verdicts}) == 1


def test_ids_made_from_line_numbers_are_not_versions_of_each_other():
    with Deduplicator() as dedup:
        documents = [Document("-:1", text, source="-:1") for text in (STORY, ARTICLE, STORY)]
        assert [verdict.is_duplicate for verdict in dedup.check_many(documents)] == [False, False, True]


@pytest.mark.parametrize("method", ["hybrid", "exact"])
def test_a_document_is_found_by_its_id_or_its_address_within_its_scope(method):
    with Engine(match=MatchSettings(method=method)) as engine:
        verdict, *_ = check(
            engine,
            Document("a", STORY, time=1_700_000_000_000, scope="tenant", source="news:0:0", url=f"{URL}?utm_medium=x"),
            Document("news:0:1", ARTICLE, source="news:0:1"),
        )
        engine.flush()
        (found,) = engine.find(URL, "tenant")
        assert found[:5] == ("a", "news:0:0", 1_700_000_000_000, verdict.story, 1)
        assert engine.find("a", "tenant") == [found]
        assert engine.find("news:0:1")[0].time is None
        assert engine.find("a") == engine.find(URL.lower(), "tenant") == []


def test_a_read_only_engine_answers_beside_a_writer_and_changes_nothing(tmp_path):
    with Deduplicator(tmp_path) as dedup:
        dedup.check(STORY, id="a")
        with Engine(tmp_path, read_only=True) as engine:
            assert engine.query([Document("b", STORY)])[0].duplicate_of == "a"
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with Engine(tmp_path, read_only=True) as engine:
        engine.query([Document("c", ARTICLE)])
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    with pytest.raises(StateError, match="no index"):
        Engine(tmp_path / "missing", read_only=True)


@pytest.mark.parametrize(
    "value",
    [
        b"",
        b"not msgpack",
        msgspec.msgpack.encode([0, 0, 1, b"abc", [b"x"], []]),
        msgspec.msgpack.encode([0, 0, 0, b"", [], [], b"", [], "a field of a later release"]),
    ],
)
def test_a_damaged_or_newer_changelog_record_is_reported(value):
    with pytest.raises(CorruptStateError):
        Changes.decode([value])


@pytest.mark.parametrize("version", ["format", "fingerprints"])
def test_a_state_directory_of_a_later_release_is_refused(tmp_path, version):
    Engine(tmp_path, owner={version: "3"}).close()
    with pytest.raises(StateError, match=f"{version} 3.*newer release"):
        Engine(tmp_path, owner={version: "2"})
