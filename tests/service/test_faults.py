"""A broker, a disk or an output that fails."""

import itertools
import json
import resource
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka import OFFSET_INVALID
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from tests.service.app import App, copies, stories, story
from tests.support.cluster import Cluster
from tests.support.process import call_command
from tests.support.waiting import free_port

AVRO_TEXT = {"type": "record", "name": "Story", "fields": [{"name": "text", "type": "string"}]}
COMMITTED = "streamdedup_messages_total"


def test_an_outage_is_waited_out_in_plain_sight_and_costs_nothing(start_broker, tmp_path):
    broker = start_broker()
    with closing(App(Cluster(broker.address), tmp_path).create_input(partitions=2)) as app:
        app.send(stories(range(200)))
        # The outage outlasts both its transaction and its membership of the group.
        running = app.start(batch_size=10, properties={"transaction.timeout.ms": "2000"})
        running.wait_until(lambda: running.metric("messages_total") > 0, "the first commit")

        broker.kill()
        running.wait_problem(f"cannot reach Kafka at {broker.address}")
        assert running.monitor.why_unhealthy() is None
        broker.start()
        app.send(copies(range(200)))

        assert app.check_invariants() == {"unique": 200, "duplicate": 200}
        running.wait_until(lambda: running.monitor.why_unready() is None, "readiness")


def test_an_unreachable_broker_is_retried_visibly_and_sigterm_ends_the_wait(launch):
    address = f"127.0.0.1:{free_port()}"
    process = launch("run", "-b", address, "--input", "news", "--method", "exact")

    process.wait_log(f"cannot reach Kafka at {address}")

    assert (process.get("/healthz")[0], process.get("/readyz")[0]) == (200, 503)
    assert process.stop() == 0 and "Traceback" not in process.output


def test_a_slow_output_with_a_full_queue_gets_smaller_batches_and_loses_nothing(app):
    app.send([*stories(range(370)), *copies(range(370))])
    properties = {"queue.buffering.max.messages": "7", "linger.ms": "10"}
    running = app.start(batch_size=256, slow_commit=0.001, properties=properties)

    assert app.check_invariants() == {"unique": 370, "duplicate": 370}
    assert running.metric("transactions_total", outcome="committed") > 5


class FlakyRegistry(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"schema": json.dumps(AVRO_TEXT)}).encode()
        self.send_response(200 if self.server.is_up else 503)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_a_schema_registry_outage_holds_the_batch_and_makes_no_dead_letter(app):
    with ThreadingHTTPServer(("127.0.0.1", 0), FlakyRegistry) as registry:
        registry.is_up = False
        threading.Thread(target=registry.serve_forever, args=(0.05,), daemon=True).start()
        app.send([b"\0\0\0\0\1" + b"\x18port reopens"] * 2)
        running = app.start(schema_registry=f"http://127.0.0.1:{registry.server_port}").wait_problem("503")

        registry.is_up = True

        assert app.check_invariants() == {"unique": 1, "duplicate": 1}
        assert running.monitor.why_unready() is None
        registry.shutdown()


def test_a_limit_lowered_under_a_running_app_aborts_the_batch_and_does_not_stall_it(app):
    running = app.start().wait_state("owner")
    entry = ConfigEntry("max.message.bytes", "5000", incremental_operation=AlterConfigOpType.SET)
    topic = ConfigResource("topic", app.unique, incremental_configs=[entry])
    app.cluster.admin.incremental_alter_configs([topic])[topic].result(60)

    def limit() -> str:
        return app.cluster.admin.describe_configs([topic])[topic].result(60)["max.message.bytes"].value

    running.wait_until(lambda: limit() == "5000", "the new limit")
    app.send([*stories([1]), {"id": "large", "text": "word " * 2000}, *copies([1])])

    assert app.verdicts(3) == {"story-1": "unique", "large": "dead-letter", "copy-1": "story-1"}


def test_a_full_disk_stops_with_one_line_and_the_app_goes_on_once_there_is_room(app, launch):
    process = launch(*app.command(), "--memory", "16MB")
    process.wait_log("is the owner")
    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
    sent = 0
    while process.is_running:
        assert sent < 50_000, "it has written 100 MB to a disk that holds 100 KB"
        app.send([story(number, f"{number:x<2000}") for number in range(sent, sent + 1000)])
        sent += 1000
        process.wait_until(lambda sent=sent: not process.is_running or process.metric(COMMITTED) == sent, "progress")

    assert process.wait_exit() == 1 and "Traceback" not in process.output
    assert str(app.directory / "state") in process.output.splitlines()[-1]

    app.send(copies(range(0, sent, 100)))
    app.start()
    assert app.check_invariants() == {"unique": sent, "duplicate": sent // 100}


def test_a_corrupt_state_directory_says_to_delete_it_and_that_mends_it(app):
    app.send(stories(range(100)))
    running = app.start()
    app.read(100)
    running.stop()
    for table in (app.directory / "state").rglob("*.sst"):
        table.write_bytes(bytes(table.stat().st_size))
    app.send(copies(range(100)))

    assert "delete" in app.start().failure()

    app.wipe()
    app.start()
    assert app.check_invariants() == {"unique": 100, "duplicate": 100}


def test_an_offset_that_a_leader_never_gave_does_not_cut_a_restore_short(app, monkeypatch):
    app.send(stories(range(50)))
    first = app.start("first", batch_size=5)
    app.read(50)
    first.stop()
    list_offsets, calls = AdminClient.list_offsets, itertools.count()

    def unreliable(admin, partitions, **options):
        requests = list_offsets(admin, partitions, **options)
        for request in requests.values() if next(calls) % 2 else ():
            request.result(60).offset = OFFSET_INVALID
        return requests

    monkeypatch.setattr(AdminClient, "list_offsets", unreliable)
    app.send(copies(range(50)))
    app.start("second", standby=False)

    assert app.check_invariants() == {"unique": 50, "duplicate": 50}


def test_a_batch_that_cannot_be_read_is_named_everywhere_and_never_looks_like_progress(app, caplog):
    app.send([story(1, "inflating", padding="x" * 9_000_000), story(2)], compression="zstd")
    stuck = app.start(
        properties={"receive.message.max.bytes": "2000000", "fetch.max.bytes": "1000000"}, retry_pause=0.05
    )

    stuck.wait_until(lambda: "problem" in [*app.checkpoints(), {}][-2:][0], "the problem in a checkpoint")
    last_commit, errors = stuck.metric("last_commit_timestamp_seconds"), stuck.metric("broker_errors_total")
    stuck.wait_until(lambda: stuck.metric("broker_errors_total") > errors + 1, "more attempts")
    stuck.wait_until(lambda: stuck.metric("lag_messages") == 2, "the lag").wait_problem(f"cannot read {app.input}:0:0")
    assert stuck.metric("last_commit_timestamp_seconds") == last_commit
    assert "inflates past -X receive.message.max.bytes" in caplog.text
    doctor = call_command("doctor", *app.command()[1:])
    assert doctor.returncode == 1 and "its feed is held up: cannot read" in " ".join(doctor.stdout.split())
    stuck.stop()

    running = app.start()
    assert app.check_invariants() == {"unique": 2}
    running.wait_until(lambda: running.monitor.why_unready() is None, "readiness")
    assert "problem" not in app.checkpoints()[-1]
