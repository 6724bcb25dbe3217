"""Reads the made-up pairs in cases.txt and cases.jsonl, which a model wrote for fitting. They are never scored."""

import json
from collections.abc import Iterator
from pathlib import Path

from streamdedup import Document

Case = tuple[Document, Document, str]


def read_lines(path: Path) -> Iterator[Case]:
    """Yields each pair and its label from a file like cases.txt, whose first lines give the format."""
    label = ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            label = line.split()[1].rstrip(":")
        elif label and line:
            yield Document("a", _version(line, 0)), Document("b", _version(line, 1)), label


def read_cases() -> Iterator[Case]:
    yield from read_lines(Path(__file__).with_name("cases.txt"))
    for line in Path(__file__).with_name("cases.jsonl").read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        earlier, later = (Document(each["id"], each["text"], each["title"]) for each in case["records"])
        yield earlier, later, case["label"]


def _version(line: str, side: int) -> str:
    """Returns the line with one side of each {earlier~later}."""
    opening, *rest = line.split("{")
    choices = (part.split("}") for part in rest)
    return opening + "".join(choice.split("~")[side] + after for choice, after in choices)
