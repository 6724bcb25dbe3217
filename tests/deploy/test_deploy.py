"""The files in deploy/, against the real service and a real Prometheus."""

import itertools
import json
import os
import random
import re
import subprocess
import tomllib
from types import SimpleNamespace
from urllib.parse import urlencode

import pytest
import yaml

from streamdedup.cli.options import Sources, groups_of, settings_of
from streamdedup.cli.run import run
from streamdedup.demo.samples import endless_feed
from streamdedup.monitor.metrics import Metrics
from tests.ops.app import STORIES, App
from tests.support.process import ROOT, http_get, require_program
from tests.support.waiting import free_port, wait_for

DEPLOY = ROOT / "deploy"
EXAMPLE = DEPLOY / "streamdedup.example.toml"


@pytest.mark.parametrize(
    "arguments",
    [("check", "config", "deploy/prometheus/prometheus.yml"), ("test", "rules", "tests/deploy/alert_cases.yml")],
)
def test_promtool_accepts_the_rules_and_they_fire_when_they_should(arguments):
    done = subprocess.run([require_program("promtool"), *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_name_only_metrics_of_the_catalogue():
    named = set(re.findall(r"\bstreamdedup_\w+\b(?!:)", (DEPLOY / "prometheus/alerts.yml").read_text()))
    assert named and named <= {entry.name for entry in Metrics().catalogue}


@pytest.fixture(scope="module")
def watched(cluster, launch_for_module, tmp_path_factory):
    """A service whose Schema Registry is down, and a Prometheus that has our rules with seconds for their minutes."""
    app, folder, api_port, port = App(cluster), tmp_path_factory.mktemp("prometheus"), free_port(), free_port()
    flags = ["--api-port", api_port, "--schema-registry", f"http://127.0.0.1:{free_port()}"]
    service = launch_for_module("run", *app.flags, *flags).wait_ready()
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{service.port}"]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "alerts.yml").write_text(re.sub(r"\b(\d+)m\b", r"\1s", (DEPLOY / "prometheus/alerts.yml").read_text()))

    def query(expression):
        status, body = http_get(port, "/api/v1/query?" + urlencode({"query": expression}))
        assert status in (0, 200, 503), body
        return json.loads(body)["data"]["result"] if status == 200 else []

    command = [require_program("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen([*command, f"--web.listen-address=127.0.0.1:{port}"], cwd=folder) as prometheus:
        try:
            yield SimpleNamespace(app=app, service=service, api_port=api_port, query=query)
        finally:
            prometheus.kill()


def test_every_dashboard_query_gets_numbers_from_a_prometheus_that_scrapes_the_service(watched):
    panels = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    unanswered = {target["expr"] for panel in panels for target in panel["targets"]}
    unanswered.add("job:streamdedup_duplicates:ratio_rate15m")
    feed = endless_feed(random.Random(1))

    def has_numbers(expression):
        found = watched.query(expression.replace("$job", "streamdedup").replace("$__rate_interval", "1m"))
        values = {each["value"][1] for each in found}
        return values if "corrections_right" in expression else values - {"NaN"}  # That has none until it is taught.

    def all_answered():
        watched.app.send(*itertools.islice(feed, 20))
        http_get(watched.api_port, "/v1/documents?id=wire-1")
        unanswered.difference_update(list(filter(has_numbers, unanswered)))
        return not unanswered

    wait_for(all_answered, lambda: f"numbers from {unanswered}")


def test_a_feed_that_stops_fires_an_alert_whether_its_process_retries_or_freezes(watched):
    def is_firing(name):
        return watched.query(f'ALERTS{{alertname="{name}", alertstate="firing"}}')

    wait_for(lambda: watched.query("streamdedup_blocked == 0") and not is_firing("StreamdedupStalled"), "calm")
    watched.app.send(b"\0\0\0\0\1 a record that needs the registry")
    wait_for(lambda: is_firing("StreamdedupStalled"), "an alert for the retries", pause=0.5)
    assert "registry" in json.loads(watched.service.get("/status.json")[1])["problem"].lower()
    watched.service.freeze()
    wait_for(lambda: is_firing("StreamdedupNoOwner"), "an alert for the frozen process", pause=0.5)


def test_the_example_configuration_runs_the_service(cluster, launch, tmp_path):
    app = App(cluster)
    app.send(STORIES["zh-1"], STORIES["zh-2"])
    launch("run", "--config", EXAMPLE, *app.flags, "--state", tmp_path / "state")
    assert sorted(message.topic() for message in app.read(2)) == [app.duplicate, app.unique]


def test_a_rollout_waits_for_a_warm_standby():
    stateful_set = manifest("StatefulSet")["spec"]
    assert stateful_set["podManagementPolicy"] == "OrderedReady"
    assert stateful_set["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"] == "/readyz"


def test_no_service_or_budget_selects_the_workers():
    labels = yaml.safe_load((DEPLOY / "kubernetes-workers.yaml").read_text())["spec"]["template"]["metadata"]["labels"]
    documents = yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text())
    selectors = [each["spec"]["selector"] for each in documents if "spec" in each]
    assert len(selectors) == 4
    assert not any(selector.get("matchLabels", selector).items() <= labels.items() for selector in selectors)


def manifest(kind):
    return next(each for each in yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()) if each["kind"] == kind)


def interpolated(compose, token):
    """Fills in API_TOKEN as Compose does."""
    text = compose.replace("${API_TOKEN:-}", token).replace("${WRITE_TOKEN:-}", "")
    return yaml.safe_load(re.sub(r"\$\{API_TOKEN:\+(\d+)\}", r"\1" if token else "", text))


def deployed_settings():
    """The settings of each deployment file, as a TOML text and variables."""
    compose = (DEPLOY / "compose.yaml").read_text()
    plain, with_api = (interpolated(compose, token)["services"]["standby"]["environment"] for token in ("", "t" * 16))
    image = dict(re.findall(r"(STREAMDEDUP_\w+)=(\S+)", (DEPLOY / "Dockerfile").read_text()))
    uncommented = re.sub(r'^# (?=\[|"?[\w.-]+"? = )', "", EXAMPLE.read_text(), flags=re.MULTILINE)
    assert len(tomllib.loads(uncommented)) > len(tomllib.loads(EXAMPLE.read_text()))
    return {
        "kubernetes": (manifest("ConfigMap")["data"]["streamdedup.toml"], image),
        "compose": ("", image | {name: value or "" for name, value in plain.items()}),
        "compose with a token": ("", image | with_api),
        "example with every option on": (uncommented, {}),
    }


@pytest.mark.parametrize("name", deployed_settings())
def test_deployed_settings_are_all_known_and_well_formed(name, tmp_path, monkeypatch):
    text, variables = deployed_settings()[name]
    (tmp_path / "settings.toml").write_text(text)
    monkeypatch.setattr(os, "environ", variables)
    groups = groups_of(run)
    sources = Sources(tmp_path / "settings.toml", [each for group in groups.values() for each in settings_of(group)])
    built = {name: sources.build(group, {}) for name, group in groups.items()}
    assert built["topics"].inputs == ("news",)
    assert name != "kubernetes" or built["feed"].workers == 1  # Not one for each of the node's cores.
    assert built["monitoring"].metrics_host == "0.0.0.0"
    assert (built["api"].api_port is None) == (name == "compose")
