"""Settings and librdkafka properties. None of these needs a broker."""

from datetime import UTC, datetime, timedelta

import pytest

from streamdedup.errors import BrokerError, SettingsError
from streamdedup.kafka.clients import Clients
from streamdedup.kafka.settings import ClusterSettings
from streamdedup.service.settings import TopicSettings, parse_start
from tests.support.process import run_command
from tests.support.waiting import free_port

OAUTHBEARER = {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER"}


def clients(**settings) -> Clients:
    return Clients(ClusterSettings((f"127.0.0.1:{free_port()}",), **settings))


@pytest.mark.parametrize(
    "pair",
    [
        "acks=1",
        "topic.request.required.acks=0",
        "enable.idempotence=false",
        "isolation.level=read_uncommitted",
        "enable.auto.commit=true",
        "auto.offset.reset=latest",
        "allow.auto.create.topics=true",
        "transactional.id=mine",
        "group.id=mine",
        "partitioner=random",
        "partition.assignment.strategy=range",
    ],
)
def test_a_property_that_would_break_a_guarantee_is_refused(pair):
    name, value = pair.split("=")

    with pytest.raises(SettingsError, match=name):
        clients(properties={name: value})


def test_other_properties_pass_and_so_does_one_that_repeats_ours():
    assert clients(properties={"acks": "ALL", "compression.type": "zstd"}).properties == {"compression.type": "zstd"}


@pytest.mark.parametrize("name", ["sasl.pasword", "message.max.bytes", "batch.size"])
def test_a_bad_property_is_named_at_once(name):
    with pytest.raises(SettingsError, match=name):
        clients(properties={name: "lots"}).admin()


def test_a_secret_comes_from_a_file_and_is_masked_even_in_librdkafkas_own_errors(tmp_path):
    (tmp_path / "secret").write_text("hunter2\n")
    made = clients(
        secret_files={"sasl.password": str(tmp_path / "secret"), "security.protocol": str(tmp_path / "secret")}
    )

    with pytest.raises(SettingsError) as raised:
        made.admin()

    assert made.properties["sasl.password"] == "hunter2"
    assert "security.protocol" in str(raised.value) and "hunter2" not in str(raised.value)


def test_a_secret_given_in_place_of_its_file_is_not_echoed():
    done = run_command("run", "-b", f"127.0.0.1:{free_port()}", "-i", "news", "--secret-file", "sasl.password=hunter2")

    assert done.returncode == 2 and done.stderr.count("\n") == 1
    assert "sasl.password" in done.stderr and "hunter2" not in done.stderr


def test_kerberos_is_refused_by_name_since_the_wheels_lack_it():
    with pytest.raises(SettingsError, match="no Kerberos"):
        clients(properties={"security.protocol": "SASL_SSL"}).admin()


@pytest.mark.parametrize(
    ("properties", "callback", "cause"),
    [
        ({}, "time:time", "needs -X security.protocol"),
        (OAUTHBEARER, "tokens", "must be MODULE:FUNCTION"),
        (OAUTHBEARER, "no_such_module:token", "No module named"),
        (OAUTHBEARER, "no/such/file.py:token", "FileNotFoundError"),
        (OAUTHBEARER, "math:pi", "no function called pi"),
    ],
)
def test_a_token_callback_that_cannot_be_used_is_named_at_once(properties, callback, cause):
    with pytest.raises(SettingsError, match=cause):
        clients(properties=properties, token_callback=callback)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [("'hunter2'", "must return"), ("'hunter2', 900", "future expiry"), ("'hunter2', time.time() * 1000", "seconds")],
)
def test_a_wrong_answer_from_a_token_callback_is_explained_without_the_token(tmp_path, answer, cause):
    (tmp_path / "tokens.py").write_text(f"import time\ndef token(_):\n    return {answer}\n")
    with pytest.raises(BrokerError, match=cause) as raised:
        clients(properties=OAUTHBEARER, token_callback=f"{tmp_path / 'tokens.py'}:token").admin()
    assert "hunter2" not in str(raised.value)


def test_start_from_takes_words_times_and_durations():
    assert parse_start(" Latest") == "latest"
    assert parse_start("2024-05-01T08:00+08:00") == parse_start("2024-05-01") == datetime(2024, 5, 1, tzinfo=UTC)
    assert abs(datetime.now(UTC) - timedelta(days=7) - parse_start("7d")) < timedelta(hours=1)
    for text in ("", "yesterday", "0s", "2024-13-01"):
        with pytest.raises(SettingsError, match="earliest, latest"):
            parse_start(text)


def test_a_topic_cannot_be_both_read_and_written():
    with pytest.raises(SettingsError, match="loop"):
        TopicSettings(inputs=("unique",))
