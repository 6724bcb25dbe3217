"""What a contributor without Java sees."""

import subprocess
import sys

import pytest

from tests.support.process import ROOT, environment

BROKER_TEST = "tests/ops/test_redrive.py::test_a_mistaken_code_or_topic_is_named"


@pytest.mark.parametrize(("in_ci", "status", "notice"), [("", 0, "1 skipped"), ("true", 1, "nothing may be skipped")])
def test_without_java_a_broker_test_is_skipped_with_a_notice_but_fails_under_ci(tmp_path, in_ci, status, notice):
    bare = environment({"PATH": str(tmp_path), "CI": in_ci, "KAFKA_TEST_BROKER": ""})
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", BROKER_TEST]
    done = subprocess.run(command, cwd=ROOT, env=bare, capture_output=True, text=True)
    assert done.returncode == status
    assert notice in done.stdout and "needs Java 17+ and Maven" in done.stdout
