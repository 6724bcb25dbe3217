"""TLS, SASL SCRAM and ACLs on a real broker. The ACLs under test are read from docs/security.md."""

import json
import re

import pytest

from tests.ops.app import STORIES, App
from tests.support.process import ROOT, run_command
from tests.support.secured import Grant, SecuredBroker, make_certificate

PASSWORD = "correct-horse-7319"
ACL_ROW = re.compile(r"^\| (topic|group|transactional id) \| `(\S+)` \| ([\w, ]+) \|", re.MULTILINE)


def documented_grants(app: App, heading: str = "The service") -> list[Grant]:
    section = (ROOT / "docs/security.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    names = {"INPUT": [app.input], "OUTPUT": app.outputs}
    return [
        Grant(kind, name, operation)
        for kind, pattern, operations in ACL_ROW.findall(section)
        for name in names.get(pattern, [pattern.replace("APP", app.id)])
        for operation in operations.split(", ")
    ]


@pytest.fixture(scope="module")
def broker(start_broker, tmp_path_factory):
    return SecuredBroker(start_broker, tmp_path_factory.mktemp("keys"))


@pytest.fixture
def app(broker, tmp_path):
    """Logs in under its own id, with the password in a file."""
    app = App(broker.cluster, address=broker.sasl_address)
    (tmp_path / "password").write_text(PASSWORD + "\n")
    app.flags += ["-X", "security.protocol=SASL_SSL", "-X", f"ssl.ca.location={broker.certificate}"]
    app.flags += ["-X", "sasl.mechanism=SCRAM-SHA-512", "-X", f"sasl.username={app.id}"]
    app.flags += ["--secret-file", f"sasl.password={tmp_path / 'password'}"]
    return app


def create_topics(app: App) -> None:
    for topic in app.outputs:
        app.cluster.create_topic(topic)
    app.cluster.create_topic(f"{app.id}-changelog", config={"retention.ms": "-1"})


def test_tls_without_sasl_carries_the_feed(broker, launch):
    app = App(broker.cluster, address=broker.tls_address)
    app.send(STORIES["en-1"], STORIES["en-2"])
    launch("run", *app.flags, "-X", "security.protocol=SSL", "-X", f"ssl.ca.location={broker.certificate}")
    assert sorted(message.topic() for message in app.read(2)) == [app.duplicate, app.unique]


def test_the_documented_acls_are_enough_to_run_and_trim_and_no_secret_shows(broker, app, launch):
    create_topics(app)
    broker.add_user(app.id, PASSWORD, documented_grants(app))
    report = app.command("doctor")
    for kind, name, operation in documented_grants(app):
        assert re.search(rf"{kind} {re.escape(name)} (\w+, )*{operation}", report)

    verbose = ["--log-level", "debug", "-X", "debug=conf,security"]
    service = launch("run", *app.flags, *verbose, "--window", "1m", "--upkeep-interval", "200ms")
    app.send(STORIES["en-1"], STORIES["en-2"], STORIES["en-9"], timestamp=1_700_000_000_000)
    assert {message.topic() for message in app.read(3)} == set(app.outputs)
    app.send(STORIES["en-7"])  # Years later, so that the others expire.
    changelog = f"{app.id}-changelog"
    service.wait_until(lambda: app.cluster.read(changelog)[0].offset() > 0, "the changelog to be trimmed")

    pages = [service.get(path)[1] for path in ("/metrics", "/status.json", "/readyz")]
    assert service.stop() == 0
    assert "SCRAM" in service.output
    assert not [text for text in (report, service.output, *pages) if PASSWORD in text]
    assert "electric ferry" not in service.output


def test_with_create_added_the_same_acls_serve_the_sharded_roles_and_the_operators_commands(broker, app, launch):
    creation = [Grant("topic", name, "Create") for name in (*app.outputs, f"{app.id}-*")]
    grants = [*documented_grants(app), *documented_grants(app, "The operator's commands"), *creation]
    broker.add_user(app.id, PASSWORD, grants)
    app.send(STORIES["en-1"], STORIES["en-2"], STORIES["en-9"])
    for role in ("decide", "fingerprint"):
        launch("run", *app.flags, "--role", role, "--shards", "1")
    app.read(3)
    assert "duplicate of en-1" in app.command("explain", "en-2")
    assert "Sent 1 " in app.command("redrive", "--send")


def test_the_same_acls_serve_seed_and_forget(broker, app, tmp_path):
    create_topics(app)
    broker.add_user(app.id, PASSWORD, documented_grants(app))
    (tmp_path / "history.jsonl").write_text(json.dumps(STORIES["en-1"]))
    connection = [*app.flags[:4], *app.flags[app.flags.index("-X") :]]
    for command in (("seed", tmp_path / "history.jsonl"), ("forget", "en-1")):
        done = run_command(*command, *connection)
        assert done.returncode == 0, done.stderr
    assert b"forget" in [message.key() for message in app.cluster.read(f"{app.id}-changelog")]


@pytest.mark.parametrize(
    ("kind", "name", "operation"),
    [
        ("topic", "in-APP", "Read"),
        ("topic", "uni-APP", "Write"),
        ("topic", "uni-APP", "DescribeConfigs"),
        *(("topic", "APP-*", operation) for operation in ("Read", "Write", "Delete", "DescribeConfigs")),
        ("group", "APP", "Read"),
        ("group", "APP-*", "Read"),
        ("transactional id", "APP-*", "Write"),
    ],
)
def test_each_documented_acl_is_needed_and_doctor_names_it(broker, app, launch, kind, name, operation):
    create_topics(app)
    grants = documented_grants(app)
    grants.remove(Grant(kind, name.replace("APP", app.id), operation))
    broker.add_user(app.id, PASSWORD, grants)
    app.send(STORIES["en-1"], timestamp=1_700_000_000_000)
    service = launch("run", *app.flags, "--window", "1m", "--upkeep-interval", "200ms", "--batch-size", "1")
    app.send(STORIES["en-7"])
    assert f"no ACL allows {operation}" in app.command("doctor", status=1)
    service.wait_log("grant the ACLs")
    assert "Traceback" not in service.output


def test_a_wrong_password_stops_the_service_with_one_line_that_hides_it(broker, app, launch):
    broker.add_user(app.id, "another-password", documented_grants(app))
    service = launch("run", *app.flags[:-2], env={"STREAMDEDUP_KAFKA_SASL_PASSWORD": PASSWORD})
    assert service.wait_exit() == 1
    assert "uthentication" in service.output.splitlines()[-1]
    assert PASSWORD not in service.output and "Traceback" not in service.output


def test_a_broker_with_an_untrusted_certificate_is_refused(app, tmp_path):
    _, other_authority = make_certificate(tmp_path, "other")
    assert "certificate" in app.command("doctor", "-X", f"ssl.ca.location={other_authority}", status=1)


@pytest.mark.parametrize(
    "mistake",
    [
        ["-X", PASSWORD],
        ["-X", f"sasl.pasword={PASSWORD}"],
        ["-X", f"ssl.key.pem={PASSWORD}"],
        ["--secret-file", f"sasl.password={PASSWORD}"],
    ],
)
def test_a_secret_in_the_wrong_place_is_not_echoed(app, mistake):
    assert PASSWORD not in app.command("doctor", *mistake, status=2)
