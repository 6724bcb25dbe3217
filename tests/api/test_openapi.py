"""The API does what its OpenAPI document says, by Schemathesis."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.api.served import SAMPLES, TOKEN, WRITE_TOKEN, serving


def test_schemathesis_finds_nothing(tmp_path):
    with serving(TOKEN, write_token=WRITE_TOKEN) as api:
        api.feed(SAMPLES["en-1"])
        command = [shutil.which("schemathesis", path=Path(sys.executable).parent), "run"]
        command += [f"http://127.0.0.1:{api.port}/openapi.json", "--header", f"Authorization: Bearer {WRITE_TOKEN}"]
        command += ["--checks", "all", "--max-examples", "8", "--seed", "1", "--no-color"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Tested: 10" in done.stdout
