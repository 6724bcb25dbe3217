"""What the feed has taught: which passages are boilerplate, how rare each word is, and which messages form a series.

The history is a log of *sightings*: each says that some message had some passage, word or min-hash. A hash table links
the sightings of one key, newest first. A message is judged by the `HORIZON` sightings before its own, of its own scope
and within the window. So what it sees is the same however the feed was cut into batches.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, count_bits, first_from, helper, i64, kernel, mix, tight, u64
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.hybrid import observations as row_has

HORIZON = 1 << 20  # About 20,000 articles or 50,000 headlines. With room to grow, they take up to 32 MB.
BOILERPLATE_SIGHTINGS = 2  # A passage is boilerplate once so many unrelated messages have had it.
UNSEEN = 12  # The rarity of a word that no message had: one in 2 ** 12.

# `serial` counts the messages of its scope, and `size` its sightings. The three sketches tell whether two messages are
# related: those of the whole body, the title and the lead.
MESSAGE = np.dtype(
    [
        ("number", "<u8"),
        ("sketch", "<u8"),
        ("title", "<u8"),
        ("lead", "<u8"),
        ("figures", "<u4"),
        ("outlet", "<u4"),
        ("serial", "<u4"),
        ("day", "<u2"),
        ("size", "<u2"),
    ]
)
# A message that is being judged. It sees the sightings from `start` up to `end`. `page` is a hash of its address.
VIEW = np.dtype(
    [
        *MESSAGE.descr,
        ("salt", "<u8"),
        ("first_live", "<u8"),
        ("start", "<i8"),
        ("end", "<i8"),
        ("page", "<u4"),
        ("min_hashes", "<u4", row_has.SLOTS - row_has.MIN_HASHES),
    ],
    align=True,
)
SERIES = np.dtype([(name, "<i4") for name in ("members", "figures", "titles", "days", "same_outlet")])
_SIGHTING = np.dtype([("key", "<u4"), ("earlier", "<i4"), ("message", "<i4")])

_NONE = -1
_ANY_MESSAGE, _CHANGED, _UNCHANGED = u64(1), u64(1 << 32), u64(2 << 32)
_UNRELATED_BITS = 21  # Sketches of unrelated texts are 32 ± 4 bits apart.
_MOST_WITNESSES = 16  # Sightings of a passage that are looked through.
_SAMPLE = 8  # Sightings from which a rate is taken.
MOST_MEMBERS = 32  # Of a series.


class History(NamedTuple):
    """`used` counts the messages and then the sightings. `firsts` has each message's first sighting.

    `heads` has the newest sighting of each bucket of keys.
    """

    messages: Array
    firsts: Array
    sightings: Array
    heads: Array
    used: Array

    @classmethod
    def empty(cls, messages: int = 0, sightings: int = 0) -> "History":
        """Makes one with room for so many messages and sightings."""
        heads = np.full(1 << (sightings // 2).bit_length(), _NONE, np.int32)
        rooms = np.empty(messages, MESSAGE), np.zeros(messages + 1, np.int64), np.empty(sightings, _SIGHTING)
        return cls(*rooms, heads, np.zeros(2, np.int64))

    def with_room(self, messages: int, sightings: int) -> "History":
        """Returns a history with room for so many more. If this one is full, it drops what is past its horizon.

        Filing every key anew would hold up the feed, so that is done only to grow, and in few steps.
        """
        if self._has_room(messages, sightings):
            return self
        count, end = self.used.tolist()
        self._drop_first(max(int(self.firsts[: count + 1].searchsorted(end - HORIZON, "right")) - 1, 0))
        count, end = self.used.tolist()
        if self._has_room(count // 8 + messages, end // 8 + sightings):
            return self
        growth = min(8, 1.5 * HORIZON / max(min(end, HORIZON), 1))
        roomier = History.empty(int(growth * count) + 2 * messages, int(growth * end) + 2 * sightings)
        extend(roomier, *self.since(0))
        return roomier

    def _has_room(self, messages: int, sightings: int) -> bool:
        return bool(self.used[0] + messages <= len(self.messages) and self.used[1] + sightings <= len(self.sightings))

    def _drop_first(self, messages: int) -> None:
        """Moves the other messages to the front. A link to a dropped sighting turns negative, which ends its chain."""
        (count, end), sightings = self.used.tolist(), int(self.firsts[messages])
        self.messages[: count - messages] = self.messages[messages:count]
        self.firsts[: count - messages + 1] = self.firsts[messages : count + 1] - sightings
        words, width = self.sightings.view(np.int32), _SIGHTING.itemsize // 4  # NumPy moves plain integers far sooner.
        words[: width * (end - sightings)] = words[width * sightings : width * end]
        self.sightings["earlier"][: end - sightings] -= sightings
        self.sightings["message"][: end - sightings] -= messages
        np.maximum(self.heads - sightings, _NONE, out=self.heads)
        self.used[:] = count - messages, end - sightings

    def since(self, message: int) -> tuple[Array, Array]:
        """Returns the messages from this one on, and the keys of their sightings, as `extend` takes them."""
        count, end = self.used.tolist()
        return self.messages[message:count].copy(), self.sightings["key"][self.firsts[message] : end].copy()


class Feed(NamedTuple):
    """A history, and the view of it that each of some messages has."""

    history: History
    views: Array

    @classmethod
    def unknown(cls, count: int) -> "Feed":
        """For messages that come from no feed."""
        return cls(History.empty(), np.zeros(count, VIEW))


def look(history: History, views: Array, observations: Ragged, adds: bool) -> Feed:
    """Completes each message's view, given its number, sketch, outlet, day, salt, first live number and page.

    With `adds`, each is also added to the history, which needs room for a sighting for every two bytes of
    `observations`. `truncate` undoes that.
    """
    words = Ragged(observations.values.view(np.uint32), observations.starts // 4)
    _look(history, views, words, adds)
    return Feed(history, views)


@kernel
def extend(history: History, messages: Array, keys: Array) -> None:
    """Adds stored messages, whose keys follow each other in `keys`."""
    at = 0
    for message in range(len(messages)):
        for _ in range(messages[message]["size"]):
            _add_key(history, u64(keys[at]))
            at += 1
        history.messages[history.used[0]] = messages[message]
        _end_message(history)


@kernel
def truncate(history: History, count: int) -> None:
    """Undoes the adding of all messages but the first `count`."""
    for at in range(history.used[1] - 1, history.firsts[count] - 1, -1):
        history.heads[history.sightings[at]["key"] & (len(history.heads) - 1)] = history.sightings[at]["earlier"]
    history.used[0], history.used[1] = count, history.firsts[count]


@kernel
def _look(history: History, views: Array, observations: Ragged, adds: bool) -> None:
    for row in range(len(views)):
        view, words = views[row], observations.values[observations.starts[row] : observations.starts[row + 1]]
        if not len(words):  # It was fingerprinted by a release that stored no text, and so sees nothing.
            continue
        messages = history.messages[: history.used[0]]
        view["end"] = history.used[1] if adds else history.firsts[first_from(messages, view["number"])]
        view["start"] = max(history.used[1] - HORIZON, history.firsts[first_from(messages, view["first_live"])])
        view["title"] = u64(words[row_has.TITLE]) | u64(words[row_has.TITLE + 1]) << u64(32)
        view["lead"] = u64(words[row_has.LEAD]) | u64(words[row_has.LEAD + 1]) << u64(32)
        view["figures"] = words[row_has.FIGURES]
        for column in range(row_has.SLOTS - row_has.MIN_HASHES):
            view["min_hashes"][column] = words[row_has.MIN_HASHES + column]
        previous = _latest(history, view, _ANY_MESSAGE)
        view["serial"] = 0 if previous == _NONE else _message_of(history, previous)["serial"] + 1
        if adds:
            _add_message(history, view, words)


@helper
def _add_message(history: History, view: Any, words: Array) -> None:
    """A repeat of a text teaches nothing, except that the lines of its page stayed as they were."""
    slots_end = row_has.SLOTS + 2 * i64(words[row_has.SLOT_COUNT])
    if _latest(history, view, u64(words[row_has.TEXT])) == _NONE:
        _add(history, view, _ANY_MESSAGE)
        _add(history, view, u64(words[row_has.TEXT]))
        for at in range(row_has.MIN_HASHES, len(words)):
            if not row_has.SLOTS <= at < slots_end:
                _add(history, view, u64(words[at]))
    page = u64(view["page"]) << u64(32)
    for at in range(row_has.SLOTS, slots_end if page else 0, 2):
        slot, content = u64(words[at]), u64(words[at + 1])
        if _latest(history, view, page | slot) != _NONE:
            _add(history, view, slot | (_CHANGED if _latest(history, view, page | content) == _NONE else _UNCHANGED))
        _add(history, view, page | slot)
        _add(history, view, page | content)
    if history.used[1] > view["end"]:
        message = history.messages[history.used[0]]
        message["number"], message["sketch"], message["day"] = view["number"], view["sketch"], view["day"]
        message["title"], message["lead"], message["figures"] = view["title"], view["lead"], view["figures"]
        message["outlet"], message["serial"] = view["outlet"], view["serial"]
        message["size"] = view["size"] = history.used[1] - view["end"]
        _end_message(history)


@helper
def count_witnesses(history: History, view: Any, key: Any) -> int:
    """Counts, up to `BOILERPLATE_SIGHTINGS`, the messages with this key that are unrelated to it and to each other.

    The copies of one story are all related, so however many there are, its sentences never become boilerplate.
    """
    at, first = _latest(history, view, key), _NONE
    for _ in range(_MOST_WITNESSES):
        if at == _NONE:
            break
        witness = _message_of(history, at)
        if _is_unrelated(witness, view["sketch"], view["title"], view["lead"]):
            if first == _NONE:
                first = at
            else:
                other = _message_of(history, first)
                if _is_unrelated(witness, other["sketch"], other["title"], other["lead"]):
                    return BOILERPLATE_SIGHTINGS
        at = _before(history, view, at)
    return int(first != _NONE)


@helper
def is_rotating(history: History, view: Any, slot: Any) -> bool:
    """Returns whether a slot has had new content in nearly every recent re-crawl, on unrelated pages too."""
    if count_witnesses(history, view, slot | _CHANGED) < BOILERPLATE_SIGHTINGS:
        return False
    changes, oldest = _sample(history, view, slot | _CHANGED, 0)
    return bool(4 * _sample(history, view, slot | _UNCHANGED, oldest)[0] <= changes)


@helper
def rarity(history: History, view: Any, word: Any) -> int:
    """Returns n, up to `UNSEEN`, if about one message in 2 ** n has the word. With little history, all are rare."""
    count, oldest = _sample(history, view, word, 0)
    if not count:
        return UNSEEN
    messages = i64(view["serial"]) - (i64(_message_of(history, oldest)["serial"]) if count == _SAMPLE else 0)
    bits = 0
    while bits < UNSEEN - 1 and count << bits < messages + 256:
        bits += 1
    return bits


@helper
def describe_series(history: History, view: Any, members: Array, series: Any) -> None:
    """Counts the latest messages that are near this one, and how many sets of figures, titles and days they have.

    Many of each make a template, in which whatever differs is the news. `members` is room for `MOST_MEMBERS`.
    """
    count = 0
    for column in range(len(view["min_hashes"])):
        at = _latest(history, view, u64(view["min_hashes"][column]))
        for _ in range(_SAMPLE):
            if at == _NONE:
                break
            index = history.sightings[at]["message"]
            is_new = count_bits(history.messages[index]["sketch"] ^ view["sketch"]) < _UNRELATED_BITS
            for member in range(count):
                is_new = is_new and members[member] != index
            if is_new and count < MOST_MEMBERS:
                members[count], count = index, count + 1
            at = _before(history, view, at)

    series["members"] = count
    for member in range(count):
        one = history.messages[members[member]]
        new_figures, new_title, new_day = one["figures"] != view["figures"], _differ(one["title"], view["title"]), True
        for earlier in range(member):
            other = history.messages[members[earlier]]
            new_figures &= one["figures"] != other["figures"]
            new_title &= _differ(one["title"], other["title"])
            new_day &= one["day"] != other["day"]
        series["figures"] += new_figures
        series["titles"] += new_title
        series["days"] += new_day
        series["same_outlet"] += one["outlet"] == view["outlet"]


@tight
def _is_unrelated(message: Any, sketch: Any, title: Any, lead: Any) -> bool:
    """A long footer makes two bodies alike and a ticker line two leads, so it is enough that one of those differs."""
    have_one_title = message["title"] != 0 and title != 0 and not _differ(message["title"], title)
    return not have_one_title and (_differ(message["sketch"], sketch) or _differ(message["lead"], lead))


@tight
def _differ(first_sketch: Any, second_sketch: Any) -> bool:
    return count_bits(first_sketch ^ second_sketch) >= _UNRELATED_BITS


@helper
def _sample(history: History, view: Any, key: Any, start: int) -> tuple[int, int]:
    """Counts up to `_SAMPLE` of a key's newest sightings from `start` on. Returns that, and the oldest of them."""
    count, oldest, at = 0, _NONE, _latest(history, view, key)
    while at >= start and count < _SAMPLE:
        count, oldest, at = count + 1, at, _before(history, view, at)
    return count, oldest


@helper
def _latest(history: History, view: Any, key: Any) -> int:
    """Returns the newest sighting of a key that the view includes, or `_NONE`."""
    salted = _salted(view, key)
    at = i64(history.heads[salted & u64(len(history.heads) - 1)])
    if at >= view["end"]:  # The rest of the batch may have many. If the message has one itself, that is a short cut.
        for own in range(view["end"], view["end"] + view["size"]):
            at = own if history.sightings[u64(own)]["key"] == salted else at
    return _find(history, view, salted, at)


@tight
def _before(history: History, view: Any, at: int) -> int:
    return _find(history, view, u64(history.sightings[at]["key"]), i64(history.sightings[at]["earlier"]))


@tight
def _find(history: History, view: Any, salted: Any, at: int) -> int:
    while at >= view["start"] and (at >= view["end"] or history.sightings[u64(at)]["key"] != salted):
        at = i64(history.sightings[u64(at)]["earlier"])
    return at if at >= view["start"] else _NONE


@tight
def _salted(view: Any, key: Any) -> Any:
    """Mixes in the scope, so that no scope learns from another."""
    return mix(u64(key) ^ view["salt"]) >> u64(32)


@tight
def _message_of(history: History, at: int) -> Any:
    return history.messages[history.sightings[at]["message"]]


@tight
def _add(history: History, view: Any, key: Any) -> None:
    _add_key(history, _salted(view, key))


@tight
def _add_key(history: History, salted: Any) -> None:
    at, bucket = history.used[1], salted & u64(len(history.heads) - 1)
    sighting = history.sightings[u64(at)]
    sighting["key"], sighting["earlier"], sighting["message"] = salted, history.heads[bucket], history.used[0]
    history.heads[bucket], history.used[1] = at, at + 1


@tight
def _end_message(history: History) -> None:
    history.used[0] += 1
    history.firsts[history.used[0]] = history.used[1]
