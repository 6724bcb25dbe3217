"""What the checks found."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

DELIVERY_BREACHES = {
    "lost": "input records in no output",
    "doubled": "extra appearances of a record",
    "invented": "outputs with no input record",
    "altered": "outputs whose key, value, timestamp or own headers differ",
    "misrouted": "outputs in another topic than their verdict's",
    "misread": "good records that became dead letters, and bad ones that did not or have another code",
    "reordered": "outputs ahead of an earlier record of their partition, key and scope",
    "undeleted": "outputs on the other side of a delete of their key",
    "short-lived": "outputs with a timestamp that leaves them less than half of their topic's retention",
    "orphaned": "duplicates whose original is not in the unique topic",
    "mismatched": "duplicates whose original has another id, family, scope or window, or came later",
    "forgotten": "texts that went to the unique topic twice in one scope, well within the window",
}
STORY_BREACHES = {
    "unrecorded": "stories in the outputs with no record",
    "unfounded": "story records with no message in the outputs",
    "miscounted": "stories whose last record differs from the recount",
    "misnumbered": "stories whose unique messages are not versions 1, 2, 3 and so on",
    "strayed": "duplicates with another story or version than their original",
    "mistimed": "stories with a tombstone well within the window, or none long after it",
}
BREACHES = {
    **DELIVERY_BREACHES,
    **STORY_BREACHES,
    "shortfall": "too few of a clean run's duplicates",
    "misjudged": "crawls of a page that changed and were withheld, or did not and were delivered",
    "reapplied": "corrections that were not applied exactly once",
    "misreleased": "corrected messages that were not delivered exactly once, and others that were delivered",
    "mislogged": "messages on which the decision log and the outputs disagree",
}


@dataclass
class Findings:
    """`figures` says how much there was to check. `breaches` has the instances of each kind that was found."""

    verdicts: Counter[str] = field(default_factory=Counter)
    figures: dict[str, int] = field(default_factory=dict)
    breaches: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __str__(self) -> str:
        lines = [f"{count:>7} {name}" for name, count in self.figures.items()]
        lines += [f"{count:>7} outputs are {verdict}" for verdict, count in self.verdicts.items()]
        for name, meaning in BREACHES.items():
            found = self.breaches.get(name, [])
            examples = f", such as {'; '.join(found[:3])}" if found else ""
            lines.append(f"{len(found):>7} {name}: {meaning}{examples}")
        return "\n".join(lines)
