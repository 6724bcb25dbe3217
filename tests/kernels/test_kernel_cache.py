import os
import subprocess
import sys

PROGRAM = "from streamdedup.engine.identifiers import hash_ids; print(hash_ids(['a']))"


def test_a_damaged_cache_is_compiled_again_with_a_notice(tmp_path):
    def run():
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
        return done.stdout, "compiling" in done.stderr

    answer, was_announced = run()
    assert answer and was_announced
    for pattern, size in (("*.nbi", 0), ("*.nbc", 100)):
        os.truncate(next(tmp_path.rglob(pattern)), size)
        assert run() == (answer, True)
    assert run() == (answer, False)
