"""Reads training/cases.txt: made-up pairs of headlines and posts, written for fitting."""

from pathlib import Path

from streamdedup import Document

CASES_PATH = Path(__file__).with_name("cases.txt")


def read_cases(path: Path = CASES_PATH) -> list[tuple[Document, Document, str]]:
    """Returns each pair and its label. The file's first lines give its format."""
    cases, label = [], ""
    for line in path.read_text(encoding="utf-8").splitlines():
        if line.startswith("## "):
            label = line.split()[1].rstrip(":")
        elif label and line:
            earlier, later = (Document(id, _version(line, side)) for side, id in enumerate("ab"))
            cases.append((earlier, later, label))
    return cases


def _version(line: str, side: int) -> str:
    """Returns the line with one side of each {earlier~later}."""
    opening, *rest = line.split("{")
    choices = (part.split("}") for part in rest)
    return opening + "".join(choice.split("~")[side] + after for choice, after in choices)
