"""Counts the records withheld, by stream and label, and prints them as a table."""

from collections import Counter

from training.streams import form_of

_LABELS = ("exact", "copy", "distinct", "update", "unrelated")


class Tally:
    def __init__(self, title: str) -> None:
        self._title = title
        self.withheld: Counter[tuple[str, str]] = Counter()
        self.records: Counter[tuple[str, str]] = Counter()

    def add(self, stream_name: str, label: str, is_withheld: bool) -> None:
        for group in (stream_name, f"all {form_of(stream_name)}"):
            self.records[group, label] += 1
            self.withheld[group, label] += int(is_withheld)

    def __str__(self) -> str:
        labels = [label for label in _LABELS if any(key[1] == label for key in self.records)]
        lines = [f"{self._title:30}" + "".join(f"{label:>20}" for label in labels)]
        for group in sorted({group for group, _ in self.records}):
            lines.append(f"  {group:28}" + "".join(f"{self._cell(group, label):>20}" for label in labels))
        return "\n".join(lines)

    def _cell(self, group: str, label: str) -> str:
        withheld, records = self.withheld[group, label], self.records[group, label]
        return f"{withheld}/{records} {withheld / records:6.1%}" if records else "-"
