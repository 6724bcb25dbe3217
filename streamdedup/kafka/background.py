"""Calls that may never return, made on threads that can be left behind.

Once a broker has left the cluster, even for a restart, librdkafka can lose track of a request and wait past any
timeout: in `send_offsets_to_transaction`, in a commit, or while a client closes.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    """Starts `call` on a daemon thread, which unlike an executor's does not hold up the process's exit."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    if sys.is_finalizing():  # A thread would never start, and `start` would wait for it.
        outcome.set_exception(RuntimeError("the process is ending"))
    else:
        threading.Thread(target=run, name="background call", daemon=True).start()
    return outcome
