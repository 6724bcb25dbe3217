"""Seeded, made-up feeds that are dense in copies, edits and templates."""

import random

from streamdedup import Document

_LETTERS = "bcfghjklmpqruvwxz"
_HAN = [chr(code) for code in range(0x5440, 0x5540)]


def words(rng, count):
    return ["".join(rng.choices(_LETTERS, k=rng.randint(4, 7))) for _ in range(count)]


def prose(rng, count):
    return " ".join(words(rng, count))


def chinese(rng, count):
    return "".join(rng.choices(_HAN, k=count))


def busy_feed(seed, count, minutes_apart=0):
    """Times, if wanted, drift forward with some late and a few very late."""
    rng = random.Random(seed)
    template, footer = prose(rng, 60), prose(rng, 40)
    documents = []
    for number in range(count):
        earlier = rng.choice(documents[-40:]) if documents else Document("", prose(rng, 80))
        title, text = _next_message(rng, earlier, template, footer)
        late = rng.choice([0] * 8 + [20, 200])
        time = 1_700_000_000_000 + 60_000 * minutes_apart * (number - late) if minutes_apart else None
        id = earlier.id if rng.random() < 0.05 else f"m{number}"
        documents.append(Document(id, text, title, time, rng.choice(["", "", "", "other"]), f"feed:0:{number}"))
    return documents


def _next_message(rng, earlier, template, footer):
    kinds = [
        lambda: (prose(rng, 5), prose(rng, rng.randint(70, 150))),
        lambda: ("", chinese(rng, rng.choice([12, 30, 300]))),
        lambda: ("", prose(rng, rng.randint(1, 9))),
        lambda: ("", f"{template} {rng.randint(1, 40)} {footer}"),
        lambda: ("", f"{prose(rng, 30)} {footer}"),
        lambda: (earlier.title, earlier.text),
        lambda: (earlier.title, f"{prose(rng, 2)} {earlier.text}"),
        lambda: (earlier.title, f"{earlier.text[len(earlier.text) // 10 :]} {prose(rng, 6)}"),
        lambda: (earlier.title, earlier.text[: len(earlier.text) // 2 + 1]),
    ]
    return rng.choice(kinds)()


def in_random_batches(documents, rng, largest):
    start = 0
    while start < len(documents):
        size = rng.randint(1, largest)
        yield documents[start : start + size]
        start += size
