"""What a state directory says about itself: whose it is, where it stands, and its window."""

import logging
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

import msgspec

from streamdedup.compat import window_spanning
from streamdedup.errors import CorruptStateError, StateError
from streamdedup.formats import require_same
from streamdedup.index.clock import COUNT_BITS, Clock
from streamdedup.index.expiry import SweepProgress
from streamdedup.index.records import number_of, record_keys
from streamdedup.index.settings import DEFAULT_WINDOW, LEAST_MEMORY, milliseconds_in
from streamdedup.index.store import PAST_ALL_KEYS, Access, Store

log = logging.getLogger(__name__)

IDENTITY_KEY, HEAD_KEY = b"identity", b"head"
_DAY = 86_400_000


class Head(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where the index stands. It is part of every write, so it always describes the data beside it.

    Postings up to the number `flushed` are in RocksDB's buckets. `position` is the caller's own. The files have been
    compacted since the purge that began at the number `compacted`.
    """

    clock: int = 0
    last_number: int = 0
    flushed: int = msgspec.field(default=0, name="filed")
    documents: int = 0
    position: bytes = b""
    swept: SweepProgress = msgspec.field(default_factory=SweepProgress)
    clock_state: bytes = b""
    window: int = 0
    compacted: int = 0

    def read_clock(self, window: int) -> Clock:
        try:
            return (
                Clock.decode(self.clock_state) if self.clock_state else Clock.at(self.clock, self.last_number, window)
            )
        except (ValueError, IndexError) as error:
            raise CorruptStateError(f"the stored clock is damaged, or is from a newer release ({error})") from None


def read_head(store: Store, identity: Mapping[str, str]) -> Head:
    """Checks that the store is empty or has this identity, and returns its head. Raises `StateError` if not."""
    where = f"state directory {store.path.parent}"
    stored_identity, head = store.get([IDENTITY_KEY, HEAD_KEY])
    if stored_identity is None:
        if store.items_between(b"", PAST_ALL_KEYS, 1):
            raise StateError(f"{where} holds another program's database; choose another --state")
        if not store.is_read_only:
            store.write([IDENTITY_KEY], [msgspec.json.encode(identity)])
        return Head()
    try:
        stored = msgspec.json.decode(stored_identity, type=dict[str, str])
        require_same(stored, identity, where, "go back to that, or use a new --state")
        return msgspec.msgpack.decode(head, type=Head) if head else Head()
    except msgspec.DecodeError as error:
        raise CorruptStateError(f"{where} is damaged ({error}); delete it") from None


def stored_identity(state: Path) -> dict[str, str]:
    """Returns the identity of a state directory, which may be open elsewhere. Raises `StateError` if it has none."""
    with closing(Store(state / "index", LEAST_MEMORY, Access.READ_ONLY)) as store:
        (identity,) = store.get([IDENTITY_KEY])
    if identity is None:
        raise StateError(f"state directory {state} holds no index to read; check --state")
    return msgspec.json.decode(identity, type=dict[str, str])


def remembered_window(store: Store, head: Head) -> int:
    """Returns the window, in milliseconds, for a directory that was opened without naming one."""
    if head.window:
        return head.window
    default = milliseconds_in(DEFAULT_WINDOW)
    start, end = record_keys([0, head.last_number + 1])
    oldest = store.items_between(start, end, 1)
    window = window_spanning(head.clock - (number_of(oldest[0][0]) >> COUNT_BITS) if oldest else 0, default)
    if window != default:
        log.warning("state directory %s spans %d days, so that is now its window", store.path.parent, window // _DAY)
    return window
