"""Metrics, health and logs, as a scraper, a probe and a log collector see them."""

import json
import logging
import random
import re
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from streamdedup.errors import SettingsError
from streamdedup.model import Verdict
from streamdedup.monitor.health import STALLED_AFTER_SECONDS, STUCK_AFTER_SECONDS
from streamdedup.monitor.logs import configure_logging
from streamdedup.monitor.metrics import MOST_TOPICS, OTHER_TOPICS, Metrics
from streamdedup.monitor.monitor import Monitor
from streamdedup.monitor.settings import LogSettings, MonitorSettings
from streamdedup.web.server import PortLimits
from tests.api.served import SAMPLES, serving
from tests.support.process import ROOT, http_get, metric, require_program


@pytest.fixture
def clock():
    return SimpleNamespace(now=1_700_000_000.0)


@pytest.fixture
def monitor(clock):
    with Monitor(MonitorSettings(metrics_port=0), "news", "all", "hybrid", lambda: clock.now) as running:
        yield running


def test_the_docs_table_is_the_catalogue():
    rows = re.findall(r"^\| `streamdedup_.*", (ROOT / "docs/monitoring.md").read_text(), re.MULTILINE)
    assert rows == [
        f"| `{name}` | {kind} | {', '.join(f'`{label}`' for label in labels)} | {meaning} |"
        for name, kind, labels, meaning in Metrics().catalogue
    ]


def test_metrics_follow_prometheus_conventions(monitor):
    monitor.set_state("owner")
    monitor.restored(1, 1)
    monitor.set_lag(1)
    monitor.committed([Verdict("a", "unique")], topics=["news"])
    monitor.answered("check", 200, 0.002)
    monitor.set_index(SimpleNamespace(documents=1, disk_bytes=1, memory_bytes=1, candidates=1, full_buckets=1))
    exposed = http_get(monitor.port, "/metrics")[1]
    command = [require_program("promtool"), "check", "metrics"]
    lint = subprocess.run(command, input=exposed, capture_output=True, text=True)
    assert (lint.returncode, lint.stderr) == (0, "")


def test_a_commit_is_counted_by_verdict_and_reason(monitor):
    verdicts = [
        Verdict("a", "unique"),
        Verdict("b", "unique", updates="a", similarity=0.7),
        Verdict("c", "duplicate", duplicate_of="a", similarity=1.0),
        Verdict("d", "dead-letter"),
    ]
    monitor.committed(verdicts, dead_letter_codes=["no-text"])
    counts = {
        each: metric(monitor.port, "streamdedup_messages_total", verdict=each) for each in ("unique", "duplicate")
    }
    assert counts == {"unique": 2, "duplicate": 1}
    assert metric(monitor.port, "streamdedup_updates_total") == 1
    assert metric(monitor.port, "streamdedup_dead_letters_total", reason="no-text") == 1
    assert metric(monitor.port, "streamdedup_similarity_ratio_bucket", le="0.7") == 1
    assert metric(monitor.port, "streamdedup_similarity_ratio_count") == 2


def test_stories_and_their_records_are_counted(monitor):
    versions = [("unique", 1), ("unique", 1), ("unique", 2), ("duplicate", 1), ("dead-letter", None)]
    verdicts = [Verdict("a", outcome, version=version) for outcome, version in versions]
    monitor.committed(verdicts, story_records=[("one", b"{}"), ("two", b"{}"), ("old", None)])
    assert metric(monitor.port, "streamdedup_stories_total") == 2
    assert metric(monitor.port, "streamdedup_story_versions_total") == 1
    assert metric(monitor.port, "streamdedup_story_records_total", change="written") == 2
    assert metric(monitor.port, "streamdedup_story_records_total", change="ended") == 1


def test_messages_are_counted_by_input_topic_up_to_a_limit_on_labels(monitor):
    verdicts = [Verdict("a", "unique"), Verdict("b", "duplicate"), Verdict("c", "duplicate")]
    monitor.committed(verdicts, topics=["wire", "blogs", "blogs"])
    monitor.committed(verdicts[:1] * MOST_TOPICS, topics=[f"topic-{number}" for number in range(MOST_TOPICS)])
    assert metric(monitor.port, "streamdedup_input_messages_total", topic="blogs", verdict="duplicate") == 2
    assert metric(monitor.port, "streamdedup_input_messages_total", topic=OTHER_TOPICS) == 2
    assert metric(monitor.port, "streamdedup_input_messages_total") == MOST_TOPICS + 3


def test_delays_are_bucketed_as_they_would_be_one_at_a_time(monitor, clock):
    chance = random.Random(1)
    delays = [chance.choice([-5000, 1000, chance.randrange(100_000)]) for _ in range(500)]
    for batch in (delays[:1], [], delays[1:]):
        monitor.committed(timestamps=[int(clock.now * 1000) - delay for delay in batch] + [-1])
    for bound in ("1.0", "10.0", "60.0", "+Inf"):
        expected = sum(delay / 1000 <= float(bound) for delay in delays)
        assert metric(monitor.port, "streamdedup_delay_seconds_bucket", le=bound) == expected


def test_index_counters_keep_rising_when_the_index_is_reopened(monitor):
    for total in (5, 8, 2):
        monitor.set_index(SimpleNamespace(documents=1, disk_bytes=1, memory_bytes=1, candidates=total, full_buckets=0))
    assert metric(monitor.port, "streamdedup_candidates_total") == 10


def test_readiness_follows_every_shard_and_outages_while_health_stays_green(monitor):
    steps = [
        (lambda: None, (503, "starting\n")),
        (lambda: monitor.set_state("standby", 0), (200, "ok\n")),
        (lambda: monitor.set_state("restoring", 1), (503, "restoring\n")),
        (lambda: monitor.set_state("owner", 1), (200, "ok\n")),
        (lambda: monitor.set_problem("cannot reach Kafka"), (503, "cannot reach Kafka\n")),
        (lambda: monitor.set_problem(None), (200, "ok\n")),
    ]
    for step, expected in steps:
        step()
        assert http_get(monitor.port, "/readyz") == expected
        assert http_get(monitor.port, "/healthz") == (200, "ok\n")


def test_a_stuck_loop_is_unhealthy_until_it_moves(monitor, clock):
    clock.now += STUCK_AFTER_SECONDS + 1
    assert http_get(monitor.port, "/healthz")[0] == 503
    monitor.beat()
    assert http_get(monitor.port, "/healthz")[0] == 200


def test_one_source_that_recovers_does_not_hide_the_problem_of_another(monitor):
    monitor.set_state("owner")
    monitor.set_problem("cannot reach Kafka", "the upkeep")
    monitor.set_problem("cannot reach Kafka", "the election")
    monitor.set_problem("the registry is down", "shard 1")
    assert monitor.why_unready() == "cannot reach Kafka; the registry is down"
    monitor.set_problem(None, "the upkeep")
    monitor.set_problem(None, "shard 1")
    assert monitor.why_unready() == "cannot reach Kafka"


def test_a_stalled_loop_fails_readiness_and_is_logged_once_however_busy_the_others_are(monitor, clock, caplog):
    monitor.set_state("owner")
    monitor.watch()
    clock.now += STALLED_AFTER_SECONDS + 1
    other = threading.Thread(target=monitor.beat)
    other.start()
    other.join()
    assert (monitor.check_loops(), monitor.check_loops()) == (None, None)
    assert http_get(monitor.port, "/readyz") == (503, "MainThread has made no progress for 31 s\n")
    assert caplog.text.count("no progress") == 1
    monitor.beat()
    assert monitor.why_unready() is None


def is_open(connection):
    with suppress(ConnectionError):
        try:
            while connection.recv(1000, socket.MSG_DONTWAIT):
                pass
        except BlockingIOError:
            return True
    return False


def test_slow_clients_are_few_and_never_keep_a_probe_out(monitor):
    with ExitStack() as stack:
        slow = []
        for _ in range(3 * PortLimits.connections):
            slow.append(stack.enter_context(socket.create_connection(("127.0.0.1", monitor.port))))
            slow[-1].sendall(b"GET /metrics HTTP/1.1\r\nX-Slow: ")
        assert http_get(monitor.port, "/healthz") == (200, "ok\n")
        assert sum(map(is_open, slow)) <= PortLimits.connections


def test_a_taken_port_is_refused_with_the_way_forward(monitor):
    taken = MonitorSettings(metrics_port=monitor.port)
    with pytest.raises(SettingsError, match=r"in use.*--metrics-port"), Monitor(taken, "news", "all", "hybrid"):
        pass


@pytest.mark.parametrize("path", ["/missing", "/../settings.py", "/status.html/../logs.py"])
def test_only_the_listed_paths_are_served(monitor, path):
    assert http_get(monitor.port, path)[0] == 404


@pytest.fixture(scope="module")
def history():
    """Has a story, and a copy of it whose body has a word of its own."""
    copy = {**SAMPLES["en-1"], "id": "copy", "text": SAMPLES["en-1"]["text"] + " (Coast Wire)"}
    with serving() as api:
        api.feed(SAMPLES["en-1"], copy)
        yield api.history


@pytest.mark.parametrize(
    ("choice", "host", "shown"),
    [
        ("loopback", "127.0.0.1", True),
        ("loopback", "::1", True),
        ("loopback", "0.0.0.0", False),
        ("always", "0.0.0.0", True),
        ("never", "127.0.0.1", False),
    ],
)
def test_titles_are_shown_only_on_loopback_or_when_asked_for_and_no_other_text_ever_is(history, choice, host, shown):
    unserved = Monitor(MonitorSettings(host, status_titles=choice), "news", "all", "hybrid")
    unserved.show_history(history)
    status = unserved.status(asked_on_loopback=True)
    assert [row["id"] for row in (*status["stories"], *status["copies"])] == ["en-1", "copy"]
    assert (SAMPLES["en-1"]["title"] in json.dumps(status)) == shown
    assert not re.search(f"reason|Coast|{SAMPLES['en-1']['text'][-30:]}", json.dumps(status))


@pytest.mark.parametrize("headers", [{"Host": "news.example:9464"}, {"X-Forwarded-For": "192.0.2.1"}])
def test_a_request_under_another_name_or_by_proxy_gets_no_titles(monitor, history, headers):
    monitor.show_history(history)
    assert "ferry" not in http_get(monitor.port, "/status.json", headers)[1]
    assert "ferry" in http_get(monitor.port, "/status.json")[1]


def test_a_lag_is_exported_once_and_a_retry_does_not_zero_it(monitor, clock):
    monitor.set_lag(1349)
    for state, exported in [("owner", 1349), ("restoring", 1349), ("standby", 0)]:
        monitor.set_state(state)
        assert metric(monitor.port, "streamdedup_lag_messages") == exported
        assert [(row["lag"], row["is_lag_known"]) for row in monitor.status(True)["shards"]] == [(1349, True)]
    clock.now += 60
    assert not monitor.status(True)["shards"][0]["is_lag_known"]


@pytest.fixture
def log():
    root, ours = logging.getLogger(), logging.getLogger("streamdedup")
    before = root.handlers[:], root.level, ours.level
    yield logging.getLogger("streamdedup.test")
    root.handlers[:] = before[0]
    root.setLevel(before[1])
    ours.setLevel(before[2])
    logging.captureWarnings(False)


def test_a_text_log_line_cannot_be_forged_by_the_feed(log, capsys):
    configure_logging(LogSettings())
    log.debug("not at the default level")
    log.info("field %s", "a\n2024 ERROR forged\x1b[2J")
    assert re.fullmatch(r"\S+Z INFO +field a\\n2024 ERROR forged\\x1b\[2J\n", capsys.readouterr().err)


def test_json_logs_are_one_object_a_line_with_secrets_masked(log, capsys):
    configure_logging(LogSettings("json"), secrets=['pa"ss', ""])
    log.error('登录 as me:pa"ss', exc_info=ValueError('pa"ss'))
    line = json.loads(capsys.readouterr().err)
    assert (line["level"], line["message"], line["exception"]) == ("error", "登录 as me:***", "ValueError: ***")
