"""The key filter may let too many keys through, and never too few."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdedup import Document, IndexSettings
from streamdedup.engine.engine import Engine
from streamdedup.index.key_filter import KeyFilter
from streamdedup.index.write_buffer import BUCKET_BIT

offsets = st.integers(0, BUCKET_BIT - 1)


def random_keys(seed, count):
    return np.random.default_rng(seed).integers(BUCKET_BIT, 2 * BUCKET_BIT, count, np.uint64)


def test_it_stops_most_other_keys_and_does_so_again_once_saved(tmp_path):
    added, others = random_keys(1, 1000), random_keys(2, 1000)
    original = KeyFilter(tmp_path / "filter", 2000, flushed=0)
    original.add(added)
    original.save(flushed=3, through=7)
    after_a_crash, after_a_stop = (KeyFilter(tmp_path / "filter", 2000, flushed) for flushed in (3, 7))
    for key_filter in original, after_a_crash, after_a_stop:
        assert key_filter.may_hold(added).all()
        assert key_filter.may_hold(others).mean() < 0.05


@given(start=offsets, length=offsets)
def test_rebuilding_a_range_keeps_its_live_keys_and_all_others(tmp_path_factory, start, length):
    end, keys = min(start + length, BUCKET_BIT), random_keys(3, 1000)
    is_inside = np.array([start <= key - BUCKET_BIT < end for key in keys.tolist()])
    is_expired = is_inside & (np.arange(len(keys)) % 2 == 0)
    key_filter = KeyFilter(tmp_path_factory.getbasetemp() / "none", 2000, flushed=0)
    key_filter.add(keys)
    key_filter.rebuild(start, end, keys[is_inside & ~is_expired])
    assert key_filter.may_hold(keys[~is_expired]).all()
    assert key_filter.may_hold(keys[is_expired]).sum() <= 25


@pytest.mark.parametrize("mishap", ["none", "deleted", "cut short", "zeroed", "out of date", "other memory"])
def test_every_copy_is_caught_whatever_became_of_the_saved_filter(tmp_path, mishap):
    texts, path = ["Marlow Bay port reopens", "Storm closes the coast road"], tmp_path / "index" / "key-filter"
    saved = []
    with Engine(tmp_path, index=IndexSettings(memory="16MB")) as engine:
        for id, text in enumerate(texts):
            engine.apply(engine.decide(engine.prepare([Document(str(id), text)])).changes)
            engine.flush()
            saved.append(path.read_bytes())
    older, latest = saved
    damaged = {"cut short": latest[:5], "zeroed": latest[:20].ljust(len(latest), b"\0"), "out of date": older}
    path.write_bytes(damaged.get(mishap, latest))
    if mishap == "deleted":
        path.unlink()
    with Engine(tmp_path, index=IndexSettings(memory="32MB" if mishap == "other memory" else "16MB")) as engine:
        assert [verdict.duplicate_of for verdict in engine.query([Document("c", text) for text in texts])] == ["0", "1"]


def test_a_backup_that_is_copied_over_a_newer_directory_does_not_use_its_filter(tmp_path):
    backup, state = tmp_path / "backup", tmp_path / "state"
    feeds = {
        backup: [Document("a", "Marlow Bay port reopens")],
        state: [Document("x", "Storm closes the coast road"), Document("y", "The dam opens its gates")],
    }
    for folder, documents in feeds.items():
        with Engine(folder, index=IndexSettings(memory="16MB")) as engine:
            engine.apply(engine.decide(engine.prepare(documents)).changes)
            engine.flush()
    (backup / "index" / "key-filter").unlink()  # The first release wrote none.
    shutil.copytree(backup, state, dirs_exist_ok=True)
    with Engine(state, index=IndexSettings(memory="16MB")) as engine:
        assert engine.query([Document("c", "Marlow Bay port reopens")])[0].duplicate_of == "a"
