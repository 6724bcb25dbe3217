"""Labelled feeds, filled in from the templates in made_up_feeds.toml, whose header explains the format."""

import random
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

RECORDS = 250
SLOT = re.compile(r"\{(\w+)(?:\.(\d))?\}")


@dataclass
class Story:
    """One piece of news as last reported, and the id of the record that reported it."""

    template: dict
    values: dict[str, str]
    outlet: dict
    id: str = ""


def fill(text: str, values: dict[str, str]) -> str:
    """Fill each {slot} or {slot.part}, and the slots inside its value. A slot with no value is left empty."""
    return SLOT.sub(lambda m: fill(values[m[1]].split("|")[int(m[2] or 0)], values) if m[1] in values else "", text)


class Feed:
    """Writes one feed's records, and remembers what it has said so that each label holds."""

    def __init__(self, name: str, spec: dict, shared: dict):
        self.name, self.shared, self.rng = name, shared, random.Random(name)
        self.spec = {"states": [""], "figures": [], "noise": [], "own": [], "outlets": [{}]} | spec
        self.now = datetime(2025, 3, 3, tzinfo=UTC) + timedelta(days=self.rng.uniform(0, 200))
        self.stories: dict[tuple, Story] = {}
        self.facts, self.texts = set(), set()

    def draw(self, pool: str | list[str]) -> str:
        text = pool if isinstance(pool, str) else self.rng.choice(pool)
        return re.sub(r"<(.+?)>", lambda m: self.expand(m[1]), text)

    def expand(self, code: str) -> str:
        match code.split(" ", 1):
            case ["hex", length]:
                return "".join(self.rng.choices("0123456789abcdef", k=int(length)))
            case ["now" | "soon" as when, form]:
                return (self.now + timedelta(days=self.rng.randint(7, 21) if when == "soon" else 0)).strftime(form)
            case _ if ".." in code:
                low, high = code.split("..")
                return f"{self.rng.uniform(float(low), float(high)):0{len(low)}.{len(low.partition('.')[2])}f}"
        return self.draw(self.shared[code])

    def redraw(self, story: Story, slots: list[str]) -> Story:
        return replace(story, values=story.values | {slot: self.draw(self.spec["pools"][slot]) for slot in slots})

    def subject(self, story: Story) -> tuple:
        return tuple(story.values[slot] for slot in self.spec["subject"])

    def fresh(self) -> tuple[Story, Story | None]:
        """Draw every slot, and pair the result with the story of its template that shares the most values."""
        state = self.spec["states"][0] if self.rng.random() < 0.85 else self.rng.choice(self.spec["states"])
        story = Story(self.rng.choice(self.spec["templates"]), {"state": state}, self.rng.choice(self.spec["outlets"]))
        story = self.redraw(story, list(self.spec["pools"]))
        kin = [other for other in reversed(self.stories.values()) if other.template is story.template]
        return story, max(kin, key=lambda other: len(other.values.items() & story.values.items()), default=None)

    def look_alike(self, old: Story) -> Story:
        """Change one or two subject slots, and now and then the figures or the outlet too."""
        slots = self.rng.sample(self.spec["subject"], min(self.rng.choice([1, 1, 2]), len(self.spec["subject"])))
        slots += self.spec["own"] + self.spec["noise"] + (self.spec["figures"] if self.rng.random() < 0.4 else [])
        story = self.redraw(old, slots)
        if self.spec.get("reversible") and self.rng.random() < 0.25:
            story.values |= {"from": old.values["to"], "to": old.values["from"]}
        return replace(story, outlet=self.rng.choice(self.spec["outlets"])) if self.rng.random() < 0.3 else story

    def update(self, old: Story) -> Story:
        """Move on to a later state or revise one figure a little. A story in the last of several states is over."""
        story, states = self.redraw(old, self.spec["noise"]), self.spec["states"]
        later = states[states.index(old.values["state"]) + 1 :]
        if later and (not self.spec["figures"] or self.rng.random() < 0.7):
            story.values["state"] = self.rng.choice([later[0], *later])
        elif self.spec["figures"] and (later or len(states) == 1):
            slot = self.rng.choice(self.spec["figures"])
            draws = [self.draw(self.spec["pools"][slot]) for _ in range(6)]
            story.values[slot] = min(draws, key=lambda value: abs(float(value) - float(old.values[slot])))
        return story

    def render(self, story: Story, cut: bool = False) -> tuple[str, str]:
        """Return the title and text in the outlet's boilerplate. A cut falls after the last meaningful slot."""
        template, outlet = story.template["text"], story.outlet
        text = fill(template, story.values)
        if cut:
            last = max((m.end() for m in SLOT.finditer(template) if m[1] not in self.spec["noise"]), default=0)
            keep = max(len(fill(template[:last], story.values)), len(text) // 3)
            stops = [m.end() for m in re.finditer(r"[.,](?=\s)|[。，]", text) if keep <= m.end() < len(text) - 8]
            text = re.sub("[,，]$", "…", text[: self.rng.choice(stops)]) if stops else text
        title = outlet.get("prefix", "") + fill(story.template["title"], story.values) + outlet.get("suffix", "")
        text = outlet.get("header", "") + text.strip() + fill(outlet.get("footer", ""), story.values)
        return title, re.sub(" +", " ", text)

    def attempt(self, record_id: str, move: str) -> dict | None:
        """Make one record, or nothing if the draw would not deserve its label."""
        if move == "fresh" or not self.stories:
            story, old = self.fresh()
            label = "distinct" if old else ""
        else:
            old = self.rng.choice(list(self.stories.values())[-self.rng.choice([1, 3, 10]) :])
            if move == "look-alike":
                story, label = self.look_alike(old), "distinct"
            elif move == "update":
                story, label = self.update(old), "update"
            elif self.rng.random() < 0.35:
                story, label = self.redraw(old, self.spec["noise"]), "copy"
            else:
                story, label = replace(old, outlet=self.rng.choice(self.spec["outlets"])), "copy"
        title, text = self.render(story, cut=label == "copy" and self.rng.random() < 0.25)
        if (title, text) in self.texts:
            return None
        if label != "copy":
            meant = {slot: value for slot, value in story.values.items() if slot not in self.spec["noise"]}
            facts = fill(story.template["title"] + "\n" + story.template["text"], meant)
            clash = any(meant[a] == meant[b] for a, b in self.spec.get("unequal", []))
            if clash or facts in self.facts or (label != "update" and self.subject(story) in self.stories):
                return None
            self.facts.add(facts)
            self.stories[self.subject(story)] = replace(story, id=record_id)
        self.texts.add((title, text))
        record = {"id": record_id, "date": int(self.now.timestamp() * 1000), "title": title, "text": text}
        return record | {"site": story.outlet.get("site", ""), "label": label, "nearest_earlier": old.id if old else ""}

    def records(self) -> Iterator[dict]:
        """Yield the records in bursts: three gaps in four are short."""
        for number in range(RECORDS):
            gap = self.spec["days"] / RECORDS * self.rng.choice([0.02, 0.08, 0.2, 3.7])
            self.now += timedelta(days=self.rng.expovariate(1 / gap), seconds=1)
            moves = self.rng.choices(["fresh", "look-alike", "update", "copy"], [27, 27, 26, 20], k=50)
            attempts = (self.attempt(f"{self.name}-{number:03}", move) for move in moves for _ in range(20))
            yield next(filter(None, attempts))


def generate() -> Iterator[tuple[str, list[dict]]]:
    """Yield each feed's name and its records in arrival order. Every run gives the same records."""
    data = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    for name, spec in data["feeds"].items():
        yield name, list(Feed(name, spec, data["shared"]).records())
