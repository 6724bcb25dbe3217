"""An index's folder is private, and a temporary one does not outlive the next start."""

import stat
import subprocess
import sys
import tempfile

from streamdedup import Deduplicator, MatchSettings
from tests.support.process import environment

EXACT = MatchSettings(method="exact")


def test_a_state_directory_is_private_to_its_user_and_an_older_one_is_made_so(tmp_path):
    state = tmp_path / "new" / "state"
    Deduplicator(state, EXACT).close()
    assert {stat.S_IMODE(each.stat().st_mode) for each in (state.parent, state, state / "index")} == {0o700}

    (state / "index").chmod(0o755)
    Deduplicator(state, EXACT).close()
    assert stat.S_IMODE((state / "index").stat().st_mode) == 0o700


def test_the_next_start_removes_a_killed_process_s_index_and_leaves_a_live_one(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    killed = "import os, streamdedup as s; d = s.Deduplicator(match=s.MatchSettings('exact')); os.kill(os.getpid(), 9)"
    with Deduplicator(match=EXACT) as live:
        live.check("Ferry resumes on Monday")
        subprocess.run([sys.executable, "-c", killed], env=environment({"TMPDIR": str(tmp_path)}))
        assert len(list(tmp_path.glob("streamdedup-index-*"))) == 2

        Deduplicator(tmp_path / "state", EXACT).close()

        assert len(list(tmp_path.glob("streamdedup-index-*"))) == 1
        assert live.check("Ferry resumes on Monday").is_duplicate
    assert list(tmp_path.glob("streamdedup-index-*")) == []
