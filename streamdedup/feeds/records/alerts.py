"""Reads the webhook body of Alertmanager, which Grafana sends too: one notification about a group of alerts.

The group is the key. The text holds each alert's status, labels and annotations, and none of the times, links and
measurements that change with every repeat.
"""

import re
from collections.abc import Collection
from typing import Any

from streamdedup.feeds.rejections import MALFORMED, RecordError

# Templates put the measured value into annotations: 93.4%, 1.2 GiB, 1h 5m 3s, or a time. Digits that end a name, as in
# db-1, are no measurement, and nor is an IP address (the group).
_NUMBER = r"[-+]?\d(?:[\w.,:+-]*\w)?(?: ?(?:%|[kKMGTP]?i?B\b))?"
_MEASUREMENT = re.compile(rf"(\d{{1,3}}(?:\.\d{{1,3}}){{3}}(?::\d+)?)|(?<![\w.-]){_NUMBER}(?: {_NUMBER})*", re.ASCII)
_RANKS = ("severity", "priority", "level")  # In these annotations a number is the news.


def is_notification(names: Collection[str]) -> bool:
    """Returns whether a record with these field names is a webhook body."""
    return "alerts" in names and "status" in names and ("groupKey" in names or "groupLabels" in names)


def key_of(body: dict[str, Any]) -> str:
    """Returns the group's name. One group that is sent to two receivers is news to each."""
    group = body.get("groupKey") or _listed(body.get("groupLabels")) or "{}"
    return " ".join(str(part) for part in (body.get("orgId"), body.get("receiver"), group) if part)


def title_of(body: dict[str, Any]) -> str:
    """Returns a title such as `[FIRING] DiskFull db-1`."""
    labels = _as_map(body.get("groupLabels"))
    name = labels.get("alertname") or _as_map(body.get("commonLabels")).get("alertname")
    words = [name, *(value for label, value in sorted(labels.items()) if label != "alertname")]
    return " ".join([f"[{str(body['status']).upper()}]", *(str(word) for word in words if word)])


def text_of(body: dict[str, Any]) -> str:
    """Returns a line for each alert, sorted, since a group's alerts come in any order. Raises RecordError."""
    alerts = body["alerts"]
    if not isinstance(alerts, list) or not all(isinstance(alert, dict) for alert in alerts):
        raise RecordError(MALFORMED, "the webhook body's alerts are not a list of objects")
    lines = sorted(_line_of(alert, body["status"]) for alert in alerts)
    if left_out := body.get("truncatedAlerts"):
        lines.append(f"and {left_out} more alerts")
    return "\n".join(lines)


def _line_of(alert: dict[str, Any], group_status: str) -> str:
    parts = [f"{alert.get('status') or group_status}: {_listed(alert.get('labels'))}"]
    for name, value in sorted(_as_map(alert.get("annotations")).items()):
        if not name.startswith("__"):  # Grafana keeps its own values and ids in these.
            text = " ".join(str(value).split())
            parts.append(f"{name}: {text if name.lower() in _RANKS else _without_measurements(text)}")
    return "; ".join(parts)


def _without_measurements(text: str) -> str:
    return _MEASUREMENT.sub(lambda match: match[1] or "#", text)


def _listed(labels: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in sorted(_as_map(labels).items()))


def _as_map(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
