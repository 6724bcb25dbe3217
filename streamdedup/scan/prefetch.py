"""Runs a function over a stream in other threads, a little ahead of whoever takes the results."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_ITEMS_AHEAD = 2


@contextmanager
def prefetch(function: Callable[[Item], Result], items: Iterator[Item]) -> Iterator[Iterator[Result]]:
    """Gives `map(function, items)`. An error, from either, is raised at its place in the order.

    Leaving the block waits for the calls that have begun, and cancels the rest.
    """
    futures: queue.Queue[Future[Result] | None] = queue.Queue(_ITEMS_AHEAD)
    executor = ThreadPoolExecutor(_ITEMS_AHEAD, "prepare")

    def submit_all() -> None:
        try:
            for item in items:
                futures.put(executor.submit(function, item))
            futures.put(None)
        except BaseException as error:
            failed: Future[Result] = Future()
            failed.set_exception(error)
            futures.put(failed)

    # A daemon, since it may be waiting on standard input when the scan is stopped.
    threading.Thread(target=submit_all, name="read", daemon=True).start()
    try:
        yield (future.result() for future in iter(futures.get, None))
    finally:
        executor.shutdown(cancel_futures=True)
        while not futures.empty():  # Frees the reading thread, if it is waiting for room.
            futures.get()
