"""TLS, SASL, ACLs and a topic policy on a real broker. The ACLs under test are read from docs/security.md."""

import re
from datetime import timedelta

import pytest

from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.topics import is_any_compacted
from streamdedup.service.settings import AppSettings
from tests.ops.app import STORIES, App, apps_on, write_history
from tests.service.app import story
from tests.support.process import ROOT
from tests.support.secured import CERTIFIED_USER, Grant, SecuredBroker, make_certificate

PASSWORD = "correct-horse-7319"
ACL_ROW = re.compile(r"^\| (topic|group|transactional id) \| `(\S+)` \| ([\w, ]+) \|", re.MULTILINE)


def documented_grants(app: App, heading: str = "The service") -> list[Grant]:
    section = (ROOT / "docs/security.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    names = {"INPUT": [app.input], "OUTPUT": app.outputs, "UNIQUE": [app.unique], "STORIES": [app.stories]}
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
def new_app(broker):
    with apps_on(broker.cluster) as make:
        yield make


def as_flags(properties):
    return [word for name, value in properties.items() for word in ("-X", f"{name}={value}")]


def login(broker, app):
    trust = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(broker.certificate)}
    return {**trust, "sasl.mechanism": "SCRAM-SHA-512", "sasl.username": app.id}


def start(broker, app, **settings):
    return app.start(properties={**login(broker, app), "sasl.password": PASSWORD}, **settings)


@pytest.fixture
def app(broker, new_app, tmp_path):
    """Logs in under its own id, with the password in a file."""
    app = new_app(address=broker.sasl_address)
    (tmp_path / "password").write_text(PASSWORD + "\n")
    app.connection += [*as_flags(login(broker, app)), "--secret-file", f"sasl.password={tmp_path / 'password'}"]
    return app


def create_topics(app: App) -> None:
    for topic in app.outputs:
        app.cluster.create_topic(topic)
    app.cluster.create_topic(f"{app.id}-changelog", config={"retention.ms": "-1"})
    app.cluster.create_topic(app.stories, config={"cleanup.policy": "compact"})
    app.settings += ["--story-topic", app.stories]


def test_tls_without_sasl_carries_the_feed(broker, new_app):
    app = new_app(address=broker.tls_address)
    app.send(STORIES["en-1"], STORIES["en-2"])
    app.start(properties={"security.protocol": "SSL", "ssl.ca.location": str(broker.certificate)})
    assert sorted(message.topic() for message in app.read(2)) == [app.duplicate, app.unique]


def test_a_client_certificate_logs_in_as_its_subject(broker, new_app):
    app = new_app(address=broker.tls_address)
    create_topics(app)
    properties = {"security.protocol": "SSL", "ssl.ca.location": str(broker.certificate)}
    properties |= {
        "ssl.certificate.location": str(broker.client_certificate),
        "ssl.key.location": str(broker.client_key),
    }
    assert "no ACL allows Read" in app.command("doctor", *as_flags(properties), status=1)

    broker.grant(CERTIFIED_USER, documented_grants(app))
    app.send(story(1), story(1, "copy"))
    app.start(method="exact", properties=properties)
    assert app.verdicts(2) == {"story-1": "unique", "copy": "story-1"}


# Gives unsigned tokens that last five seconds, for the user named in sasl.oauthbearer.config, and notes each.
TOKEN_CALLBACK = """
import base64, json, time

def token(user):
    expiry = time.time() + 5
    parts = {"alg": "none"}, {"sub": user, "iat": time.time(), "exp": expiry}
    made = "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)
    with open(__file__ + ".log", "a") as log:
        print(made, file=log)
    return made, expiry

def failing(_):
    raise PermissionError("no role to assume")
"""


def test_a_token_callback_logs_in_and_is_asked_again_as_tokens_expire(broker, new_app, tmp_path, caplog):
    app, script = new_app(address=broker.sasl_address), tmp_path / "tokens.py"
    script.write_text(TOKEN_CALLBACK)
    create_topics(app)
    broker.grant(app.id, documented_grants(app))
    properties = {"security.protocol": "SASL_SSL", "ssl.ca.location": str(broker.certificate)}
    properties |= {"sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.config": app.id}
    failed = app.command("doctor", *as_flags(properties), "--token-callback", f"{script}:failing", status=1)
    assert "the token callback failed: PermissionError: no role to assume" in failed

    def tokens():
        return (tmp_path / "tokens.py.log").read_text().split()

    caplog.set_level("DEBUG", "streamdedup")
    app.send(story(1))
    running = app.start(
        method="exact", properties={**properties, "debug": "security"}, token_callback=f"{script}:token"
    )
    app.read(1)
    used = len(tokens())
    running.wait_until(lambda: len(tokens()) >= used + 3, "every token so far to expire")
    app.send(story(1, "copy"))
    assert app.verdicts(2)["copy"] == "story-1"
    assert not [token for token in tokens() if token in caplog.text]


def test_a_managed_clusters_limits_are_worked_around_as_doctor_foresees(broker, new_app):
    app = new_app(name="managed")
    foreseen = app.command("doctor", "--method", "exact")
    assert "the cluster forbids retention.bytes, segment.bytes" in foreseen
    refused = app.command("doctor", "--window", "60d", "--failover-timeout", "2m", status=1)
    assert "retention.ms must be at most 90 days" in refused and "set --failover-timeout within" in refused

    app.send(story(1), story(1, "copy"))
    app.start(method="exact")
    assert app.verdicts(2)["copy"] == "story-1"
    for topic, name, value in [
        (app.changelog, "retention.ms", 90 * 86_400_000),
        (app.unique, "max.message.bytes", 1114124),
    ]:
        assert app.cluster.settings(topic)[name] == str(value) and f"{name}={value}" in foreseen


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
    app.send(*map(story, range(20)))  # Years later, so that the others expire.
    changelog = f"{app.id}-changelog"
    service.wait_until(lambda: app.cluster.read(changelog)[0].offset() > 0, "the changelog to be trimmed")

    pages = [service.get(path)[1] for path in ("/metrics", "/status.json", "/readyz")]
    assert service.stop() == 0
    assert "SCRAM" in service.output
    assert not [text for text in (report, service.output, *pages) if PASSWORD in text]
    assert "electric ferry" not in service.output


def test_with_create_added_the_same_acls_serve_the_sharded_roles_and_the_operators_commands(broker, app):
    creation = [Grant("topic", name, "Create") for name in (*app.outputs, f"{app.id}-*")]
    grants = [*documented_grants(app), *documented_grants(app, "The operator's commands"), *creation]
    broker.add_user(app.id, PASSWORD, grants)
    app.send(STORIES["en-1"], STORIES["en-2"], STORIES["en-9"])
    for role in ("decide", "fingerprint"):
        start(broker, app, role=role, shards=1)
    app.read(3)
    assert "duplicate of en-1" in app.command("explain", "en-2")
    assert "Sent 1 " in app.command("redrive", "--send")
    assert "Released en-2" in app.command("release", "en-2")


def test_an_input_whose_settings_may_not_be_read_costs_only_a_warning(broker, app, caplog):
    creation = [Grant("topic", name, "Create") for name in (*app.outputs, f"{app.id}-*")]
    broker.add_user(app.id, PASSWORD, [*documented_grants(app), *creation])
    app.send(story(1))
    start(broker, app, method="exact")
    assert app.verdicts(1) == {"story-1": "unique"}
    assert "no ACL allows DescribeConfigs on the input" in caplog.text


def test_an_input_whose_settings_may_not_be_read_hides_no_others_compaction(broker, app):
    compacted = app.cluster.create_topic(f"{app.id}-pages", config={"cleanup.policy": "compact"})
    broker.add_user(app.id, PASSWORD, documented_grants(app))
    properties = {**login(broker, app), "sasl.password": PASSWORD}
    with Cluster(AppSettings((broker.sasl_address,), app.id, properties=properties)) as cluster:
        assert is_any_compacted(cluster, [app.input, compacted])
        assert not is_any_compacted(cluster, [app.input])


def test_the_same_acls_serve_seed_and_forget(broker, app, tmp_path):
    create_topics(app)
    broker.add_user(app.id, PASSWORD, documented_grants(app))
    app.command("seed", write_history(tmp_path, [STORIES["en-1"]]))
    assert "Forgot en-1" in app.command("forget", "en-1")
    assert "already forgotten" in app.command("forget", "en-1")


@pytest.mark.parametrize(
    ("kind", "name", "operation"),
    [
        ("topic", "in-APP", "Read"),
        ("topic", "uni-APP", "Write"),
        ("topic", "uni-APP", "DescribeConfigs"),
        *(("topic", "stories-APP", operation) for operation in ("Read", "Write", "DescribeConfigs")),
        *(("topic", "APP-*", operation) for operation in ("Read", "Write", "Delete", "DescribeConfigs")),
        ("group", "APP", "Read"),
        ("group", "APP-*", "Read"),
        ("transactional id", "APP-*", "Write"),
    ],
)
def test_each_documented_acl_is_needed_and_doctor_names_it(broker, app, caplog, kind, name, operation):
    create_topics(app)
    grants = documented_grants(app)
    grants.remove(Grant(kind, name.replace("APP", app.id), operation))
    broker.add_user(app.id, PASSWORD, grants)
    assert f"no ACL allows {operation}" in app.command("doctor", status=1)

    app.cluster.produce(app.stories, ["another app's record"], key="story")  # An empty story topic is never read.
    app.send(*map(story, range(3)), timestamp=1_700_000_000_000)
    app.send(*map(story, range(3, 23)))
    timing = {"window": timedelta(minutes=1), "upkeep_interval": timedelta(milliseconds=200), "batch_size": 3}
    running = start(broker, app, method="exact", story_topic=app.stories, **timing)
    if operation == "Delete":  # The feed can go on untrimmed.
        running.wait_until(lambda: "grant the ACLs" in caplog.text, "a warning")
        app.send(story(23))
        app.read(24)
    else:
        assert "grant the ACLs" in running.failure()


def test_a_wrong_password_stops_the_service_with_one_line_that_hides_it(broker, app, launch):
    broker.add_user(app.id, "another-password", documented_grants(app))
    service = launch("run", *app.connection[:-2], *app.settings, env={"STREAMDEDUP_KAFKA_SASL_PASSWORD": PASSWORD})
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
