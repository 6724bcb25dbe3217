"""The demo, as a newcomer runs it."""

import json
import re

from tests.ops.app import STORIES
from tests.support.process import run_command

COPIES = {
    "zh-2": "zh-1",
    "zh-3": "zh-1",
    "en-2": "en-1",
    "en-3": "en-1",
    "en-4": "en-1",
    "zh-7": "zh-6",
    "zh-9": "zh-8",
}


def test_every_sample_goes_where_its_note_leads_the_reader_to_expect():
    done = run_command("demo")
    assert (done.returncode, done.stderr) == (0, "")
    rows = dict(re.findall(r"^ *((?:zh|en)-\d) (.*?)(?=^ *(?:zh|en)-\d |^\d)", done.stdout, re.MULTILINE | re.DOTALL))
    assert list(rows) == list(STORIES)
    for name, row in rows.items():
        expected = "duplicate" if name in COPIES else "dead-letter" if name == "en-9" else "unique"
        assert re.search(r"  (unique|duplicate|dead-letter)  ", row)[1] == expected, name
        assert name not in COPIES or f"  of {COPIES[name]}" in row
    assert "updates en-7" in rows["en-8"]


def test_serve_keeps_a_feed_running_until_it_is_stopped(launch):
    demo = launch("demo", "--serve").wait_ready()
    demo.wait_until(lambda: demo.metric("streamdedup_messages_total", verdict="duplicate") > 30, "more duplicates")
    assert json.loads(demo.get("/status.json")[1])["stories"][0]["title"]
    assert demo.stop() == 0
    assert f"http://127.0.0.1:{demo.port}/" in demo.output
