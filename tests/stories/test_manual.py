"""The consumers in docs/stories.md, run from the page against the real service."""

import json
import re
from contextlib import closing
from itertools import islice
from pathlib import Path

from tests.service.app import App
from tests.stories.support import article, copy_of, report, update_of

PAGE = Path(__file__).parents[2] / "docs" / "stories.md"


def test_the_consumers_alert_once_and_keep_one_version(cluster, tmp_path):
    page = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)), page)
    first = report("storm", "first")
    feed = [first, copy_of(first, "copy"), article("other"), update_of(first, "longer"), report("storm", "reworded")]

    with closing(App(cluster, tmp_path).create_input()) as app:
        app.send({"id": each.id, "title": each.title, "text": each.text} for each in feed)
        app.start(method="hybrid", stories="events")
        app.read(len(feed))
        with closing(page["read"](cluster.address, f"{app.id}-reader", app.unique)) as reader:
            messages = list(islice(reader, 4))

    alerts, latest, longest = [], {}, {}
    page["alert_once"](messages, lambda _, value: alerts.append(json.loads(value)["id"]))
    page["keep_one"](reversed(messages), latest)
    page["keep_one"](messages, longest, longest=True)
    assert alerts == ["first", "other"]
    assert {json.loads(value)["id"] for _, value in latest.values()} == {"reworded", "other"}
    assert {json.loads(value)["id"] for _, value in longest.values()} == {"longer", "other"}
