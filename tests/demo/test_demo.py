"""The demo, as a newcomer runs it."""

import json
import re
import subprocess

from streamdedup.demo.samples import repeated_messages, sample_feed
from tests.support.process import ROOT, require_program, run_command
from tests.support.waiting import free_port

COPIES = {
    "zh-2": "zh-1",
    "zh-3": "zh-1",
    "en-2": "en-1",
    "en-3": "en-1",
    "en-4": "en-1",
    "zh-7": "zh-6",
    "zh-9": "zh-8",
    "page-2": "page-1",
    "alert-2": "alert-1",
}


def test_every_sample_goes_where_its_note_leads_the_reader_to_expect():
    done = run_command("demo")
    assert (done.returncode, done.stderr) == (0, "")
    rows = dict(re.findall(r"^ ?(\w+-\d) (.*?)(?=^ ?\w+-\d |^\d)", done.stdout.partition("The other")[0], re.M | re.S))
    assert list(rows) == [message["id"] for message in sample_feed() + repeated_messages()]
    for name, row in rows.items():
        expected = "duplicate" if name in COPIES else "dead-letter" if name == "en-9" else "unique"
        assert re.search(r"  (unique|duplicate|dead-letter)  ", row)[1] == expected, name
        assert name not in COPIES or f"  of {COPIES[name]}" in row
    for name, earlier in {"en-8": "en-7", "page-3": "page-1", "alert-4": "alert-3"}.items():
        assert f"updates {earlier}" in rows[name]
    assert "note" not in rows["en-9"]  # The reason lists the fields that were sent.
    versions = re.findall(r"^ *ship-\d .* (unique|duplicate) +(\d)", done.stdout, re.MULTILINE)
    assert " ".join(verdict[0] + version for verdict, version in versions) == "u1 d1 d1 u2 d2 u3 d3 d3"
    assert "carried by 5 outlets, in 3 versions and 5 copies, first at " in done.stdout


def test_serve_keeps_a_feed_running_and_answers_the_manuals_curl_examples(launch):
    require_program("curl")
    api_port = free_port()
    demo = launch("demo", "--serve", "--api-port", api_port).wait_ready()
    demo.wait_until(lambda: demo.metric("streamdedup_messages_total", verdict="duplicate") > 30, "more duplicates")
    top_story = json.loads(demo.get("/status.json")[1])["stories"][0]
    assert top_story["title"] and top_story["outlets"] > 1

    examples = re.findall(r"```console\n(.*?)```", (ROOT / "docs/api.md").read_text("utf-8"), re.DOTALL)
    lines = "".join(examples).replace("9470", str(api_port)).splitlines()
    script = "; ".join(f"{line[2:]}; echo" for line in lines if line.startswith("$ "))
    printed = subprocess.run(["sh", "-c", f"export no_proxy=*; {script}"], capture_output=True, text=True).stdout
    shown = [line for line in lines if not line.startswith("$ ")]
    assert len(shown) >= 5
    for expected, answer in zip(shown, filter(None, printed.splitlines()), strict=True):
        assert re.fullmatch(".*".join(map(re.escape, expected.split("..."))), answer), answer

    assert demo.stop() == 0
    assert f"http://127.0.0.1:{demo.port}/" in demo.output
    assert f"Console and API: http://127.0.0.1:{api_port}" in demo.output
