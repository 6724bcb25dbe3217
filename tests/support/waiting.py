"""Waiting for a condition, and finding a port."""

import random
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T], what: str | Callable[[], str], timeout: float = 120, pause: float = 0.05) -> T:
    """The first true value of `condition()`. `what` completes "timed out waiting for"."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out after {timeout} s waiting for {what() if callable(what) else what}")
        time.sleep(pause)
    return value


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it while its server restarts."""
    return next(filter(is_free, random.SystemRandom().sample(range(20_000, 32_000), 1000)))


def is_free(port: int) -> bool:
    with socket.socket() as probe, suppress(OSError):
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # As servers do, to follow one just stopped.
        probe.bind(("127.0.0.1", port))
        return True
    return False
