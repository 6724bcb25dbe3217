"""The three jobs of the manual: news, crawled pages and alerts."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from streamdedup.cli.options import Sources, settings_of
from streamdedup.feeds.settings import FeedSettings
from tests.feeds.samples import PORT, page, read_file, read_one
from tests.scan.commands import outcomes, scan

DOCS = Path(__file__).parents[2] / "docs"


def first_block(name, language):
    return re.search(f"```{language}\n(.*?)```", (DOCS / name).read_text("utf-8"), re.DOTALL)[1]


@pytest.mark.parametrize("name", ["news.md", "crawled-pages.md", "alerts.md"])
def test_a_pages_first_example_prints_what_it_shows(tmp_path, name):
    script = f'streamdedup() {{ "{sys.executable}" -m streamdedup "$@"; }}\n' + first_block(name, "sh")
    done = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == first_block(name, "text"), done.stderr


def test_the_manuals_selectors_apply_by_host(tmp_path):
    (tmp_path / "settings.toml").write_text(first_block("crawled-pages.md", "toml"))
    feed = Sources(tmp_path / "settings.toml", settings_of(FeedSettings)).build(FeedSettings, {})
    html = page("Kettle", PORT, extra='<p class="price">£20 <b class="ad">Buy now</b></p>')
    selectors = {"include_selector": feed.include_selector, "exclude_selector": feed.exclude_selector}
    shop, other = (read_one({"url": f"https://{host}.example/1", "html": html}, **selectors) for host in ("shop", "a"))
    assert (shop.text, other.text.startswith(PORT), "Buy" in other.text) == ("£20", True, False)


def notification(chance, group, states, is_grafana):
    """Returns a webhook body for `states`, which has each host's status and severity. All else is new every time."""
    alerts = []
    for host, (status, severity) in chance.sample(sorted(states.items()), len(states)):
        value = chance.uniform(1, 2000)
        measured = chance.choice([f"{value:.2f}%", f"{value:.3e}", f"{value:.0f} MiB", f"{value:.0f}m 3s", "2s"])
        alert = {
            "status": status,
            "labels": {"alertname": group, "instance": host, "severity": severity},
            "annotations": {"summary": f"{group} on {host}", "description": f"It is at {measured}, 使用率{value:.1f}"},
            "startsAt": f"2024-05-01T08:{chance.randrange(60):02}:00Z",
            "generatorURL": f"https://prometheus.example/graph?t={value}",
        }
        alerts.append(alert | {"values": {"B": value}, "valueString": f"[ value={value} ]"} if is_grafana else alert)
    status = "firing" if any(alert["status"] == "firing" for alert in alerts) else "resolved"
    body = {"receiver": "on-call", "status": status, "alerts": alerts, "groupLabels": {"alertname": group}}
    body |= {"groupKey": f'{{}}:{{alertname="{group}"}}', "truncatedAlerts": 0}
    return body | {"orgId": 1, "title": f"[FIRING] {group}", "message": f"Value: {value}"} if is_grafana else body


@pytest.mark.parametrize("is_grafana", [False, True], ids=["Alertmanager", "Grafana"])
def test_flapping_alerts_lose_no_change_and_deliver_no_repeat(tmp_path, is_grafana):
    chance = random.Random(1)
    hosts = {"DiskFull": ["db-1"], "DiskFull2": ["db-1", "db-2"], "Down": [f"10.0.0.{n}:9100" for n in range(30)]}
    bodies, expected, latest = [], [], {}
    for _ in range(600):
        group = chance.choice(list(hosts))
        states = dict(latest.get(group) or dict.fromkeys(hosts[group][::2], ("firing", "warning")))
        if chance.random() < 0.5:
            host = chance.choice(hosts[group])
            states[host] = chance.choice(["firing", "resolved"]), chance.choice(["warning", "critical"])
            if len(states) > 1 and chance.random() < 0.3:
                del states[chance.choice(sorted(states))]
        expected.append("duplicate" if states == latest.get(group) else "unique")
        latest[group] = states
        bodies.append(notification(chance, group, states, is_grafana))
    assert outcomes(scan(tmp_path / "alerts.jsonl", bodies)) == expected


def test_a_file_of_one_webhook_body_is_one_message_and_each_receiver_has_its_key(tmp_path):
    body = notification(random.Random(1), "Down", {"a": ("firing", "page"), "b": ("resolved", "page")}, False)
    [document] = read_file(tmp_path / "body.json", json.dumps(body, indent=2))
    assert document.title == "[FIRING] Down"
    assert document.text.splitlines()[1].startswith("resolved: alertname=Down, instance=b, severity=page; ")
    assert read_one(body | {"receiver": "tickets"}).key != document.key == read_one({"payload": body}).key
