"""The demo's messages. Every place, company and event in them is made up."""

import itertools
import json
import random
from collections import deque
from collections.abc import Iterator
from importlib.resources import files
from typing import Any, NamedTuple

Sample = dict[str, Any]  # A message, as its JSON has it.


class _Language(NamedTuple):
    places: list[str]
    events: list[str]
    sentences: list[str]
    space: str
    credit: str
    outlets: list[str]


_CHINESE_TOWNS = ["lanchuan", "yunling", "wangyun", "qingshi", "luxi", "songqiao", "baisha", "linyan", "fengdu"]
_ENGLISH_TOWNS = ["averly", "dunmarrow", "tessaly", "kestrel", "orlingwood", "saltmere", "harlow", "wrenhithe"]
_CHINESE = _Language(
    ["澜川", "云岭", "望云", "青石港", "鹿溪", "松桥", "白沙湾", "临雁", "枫渡", "石泉岭"],
    ["新建{}座口袋公园", "开通{}条夜间公交", "修复{}处古建筑", "新增{}个充电站", "改造{}个老旧小区", "开放{}间自习室"],
    [
        "项目总投资{}万元，由{place}财政承担。",
        "{place}有关部门共收到{}条居民意见。",
        "工程历时{}天，比原计划有所提前。",
        "预计{place}每天有{}人次从中受益。",
        "首批{}名志愿者已经完成培训。",
        "周边{}户商家表示客流明显增加。",
        "施工期间保留了{}棵原有树木。",
    ],
    "",
    "（责任编辑：新闻中心）",
    [f"{town}-{kind}.example" for town in _CHINESE_TOWNS for kind in ("ribao", "wanbao", "chenbao", "zaixian")],
)
_ENGLISH = _Language(
    ["Port Averly", "Dunmarrow", "Tessaly", "Kestrel Bay", "Orlingwood", "Saltmere", "Harlow Finch", "Wrenhithe"],
    [" plants {} street trees", " adds {} night buses", " restores {} old cottages", " opens {} new allotments"],
    [
        "The work cost {} thousand pounds, paid by {place} council.",
        "Some {} residents of {place} wrote in about the plan.",
        "It was finished in {} days, a little ahead of schedule.",
        "Officials in {place} expect {} people a week to benefit.",
        "A first group of {} volunteers has been trained.",
        "Trade is up at {} nearby shops and stalls.",
        "A petition for more has gathered {} signatures.",
    ],
    " ",
    " (Coast Wire)",
    [f"{town}-{kind}.example" for town in _ENGLISH_TOWNS for kind in ("post", "echo", "times", "radio")],
)


_SHARE_OF_FAILURES = 0.005
_SHARE_OF_REPOSTS = 0.35


def sample_feed() -> list[Sample]:
    """Returns a short feed. Each message's `note` tells the reader what it is; it is not sent to the service."""
    return _read("feed.jsonl")


def developing_story() -> list[Sample]:
    """Returns one report as it grows and is reprinted. Each message also has its `site`, and its `minutes_ago`."""
    return _read("developing.jsonl")


def repeated_messages() -> list[Sample]:
    """Returns three crawls of one page, and four notifications of one alert."""
    return _read("repeats.jsonl")


def endless_feed(chance: random.Random) -> Iterator[Sample]:
    """Yields new stories, reposts of recent ones (a few of them much reposted), and now and then a failed crawl."""
    recent: deque[tuple[Sample, _Language]] = deque(maxlen=200)
    appeal: deque[float] = deque(maxlen=200)
    for number in itertools.count(1):
        name, draw = f"wire-{number}", chance.random()
        if draw < _SHARE_OF_FAILURES:
            yield {"id": name, "status": "504"}
        elif draw < _SHARE_OF_REPOSTS and recent:
            story, language = chance.choices(recent, appeal)[0]
            text = story["text"] + chance.choice(["", language.credit])
            yield {**story, "id": name, "site": chance.choice(language.outlets), "text": text}
        else:
            language = chance.choice([_CHINESE, _ENGLISH])
            story = _new_story(language, chance)
            recent.append((story, language))
            appeal.append(min(chance.paretovariate(1), 60))
            yield {**story, "id": name, "site": chance.choice(language.outlets)}


def _read(name: str) -> list[Sample]:
    return [json.loads(line) for line in (files(__package__) / name).read_text("utf-8").splitlines()]


def _new_story(language: _Language, chance: random.Random) -> Sample:
    place = chance.choice(language.places)
    sentences = [each.format(chance.randint(20, 999), place=place) for each in chance.sample(language.sentences, 5)]
    title = place + chance.choice(language.events).format(chance.randint(2, 99))
    return {"title": title, "text": language.space.join(sentences)}
