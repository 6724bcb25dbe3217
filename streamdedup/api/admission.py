"""Takes in bodies and runs questions in threads, within the limits on size, number and time."""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from streamdedup.api.limits import ApiLimits
from streamdedup.api.questions import DOCUMENTS_AT_ONCE, Answer, Check, Questions
from streamdedup.api.refusals import RefusalError
from streamdedup.web.server import Pacer

T = TypeVar("T")

_SLOW_THREADS = 2
_LARGEST_QUICK_BODY = 64 << 10
_ROUND_SECONDS = 0.035
# A tag, as JSON may escape it. A ticker such as <IBM> is none.
_TAG = re.compile(rb"(?:<|\\u003[cC])(?:[a-z!/\\]|HTML|BODY|BR ?/|IMG )")


class Admission:
    """Its public methods are for the event loop's thread only. Past any limit, they raise RefusalError."""

    def __init__(self, questions: Questions, limits: ApiLimits, pacer: Pacer) -> None:
        self._questions, self._limits, self._pacer = questions, limits, pacer
        self._bytes_in_hand = 0
        self._questions_in_hand = 0
        self._quick_thread = ThreadPoolExecutor(1, "api-quick")
        self._quick_checks: deque[tuple[Check, Future[Answer]]] = deque()  # The quick thread takes from the left.
        self._next_round_at = 0.0  # For the quick thread alone.
        # A page can take seconds to read, so pages and large bodies queue apart and cannot hold up the rest.
        self._slow_threads = ThreadPoolExecutor(_SLOW_THREADS, "api-slow")
        self._log_threads = ThreadPoolExecutor(_SLOW_THREADS, "api-log")
        self._ordered_thread = ThreadPoolExecutor(1, "api-corrections")

    def close(self) -> None:
        """Drops the questions that have not begun, and does not wait for the rest."""
        for threads in (self._quick_thread, self._slow_threads, self._log_threads, self._ordered_thread):
            threads.shutdown(wait=False, cancel_futures=True)

    @asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[bytes]:
        """Gives the whole body, which counts against the memory limit until the block ends."""
        chunks: list[bytes] = []
        try:
            await self._receive(request, chunks)
            yield b"".join(chunks)
        finally:
            self._bytes_in_hand -= sum(map(len, chunks))

    async def check(self, check: Check) -> Answer:
        self._require_room()
        future: Future[Answer] = Future()
        if len(check.body) > _LARGEST_QUICK_BODY or check.format == "html" or _TAG.search(check.body):
            self._slow_threads.submit(self._answer_checks, [(check, future)])
        else:
            self._quick_checks.append((check, future))
            self._quick_thread.submit(self._answer_round)
        return await self._wait_for(future)

    async def look_up(self, question: Callable[[], T]) -> T:
        """Runs a question that takes about a millisecond."""
        return await self._run(self._quick_thread, question)

    async def run_slowly(self, question: Callable[[], T]) -> T:
        """Runs a question that may take a good part of a second, where no check holds it up or waits for it."""
        return await self._run(self._log_threads, question)

    async def run_in_order(self, action: Callable[[], T]) -> T:
        """Runs an action after all that were given here before it. It may wait for Kafka."""
        return await self._run(self._ordered_thread, action)

    async def _run(self, threads: ThreadPoolExecutor, question: Callable[[], T]) -> T:
        self._require_room()
        return await self._wait_for(threads.submit(self._answer_look_up, question))

    def _require_room(self) -> None:
        if self._questions_in_hand >= self._limits.questions_in_hand:
            raise RefusalError("busy", f"{self._questions_in_hand} questions are waiting already; ask again")

    async def _wait_for(self, future: Future[T]) -> T:
        """Cancels `future` if its time runs out."""
        seconds = self._limits.answer_seconds
        self._questions_in_hand += 1
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            raise RefusalError("busy", f"there was no answer within {seconds:g} s; ask again") from None
        finally:
            self._questions_in_hand -= 1

    def _answer_look_up(self, question: Callable[[], T]) -> T:
        self._pacer.pace()  # Waits if the thread's previous question took more than its share of the CPU.
        return question()

    def _answer_round(self) -> None:
        """Answers the quick checks that are waiting, in one query of the index.

        It is scheduled once for each check, so in a burst most calls find that an earlier one took theirs. Most of a
        query's cost is fixed, so once callers overlap it waits for more of them, which leaves the feed more time.
        """
        waiting = self._quick_checks
        if not waiting:
            return
        if len(waiting) < DOCUMENTS_AT_ONCE and (pause := self._next_round_at - time.monotonic()) > 0:
            time.sleep(pause)
        taken = [waiting.popleft() for _ in range(min(len(waiting), DOCUMENTS_AT_ONCE))]
        if len(taken) > 1:
            self._next_round_at = time.monotonic() + _ROUND_SECONDS
        self._answer_checks(taken)

    def _answer_checks(self, taken: list[tuple[Check, Future[Answer]]]) -> None:
        self._pacer.pace()
        wanted = [(check, future) for check, future in taken if future.set_running_or_notify_cancel()]
        results: Sequence[Answer | Exception]
        try:
            results = self._questions.check_all([check for check, _ in wanted])
        except Exception as error:  # Each caller gets a 500, and the log gets the traceback.
            results = [error] * len(wanted)
        for (_, future), result in zip(wanted, results, strict=True):
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)

    async def _receive(self, request: Request, chunks: list[bytes]) -> None:
        limits, size = self._limits, 0
        too_large = RefusalError("too-large", f"the body is over the limit of {limits.body_bytes:,} bytes")
        if int(request.headers.get("content-length", 0)) > limits.body_bytes:
            raise too_large
        try:
            async with asyncio.timeout(limits.body_seconds):
                async for chunk in request.stream():
                    chunks.append(chunk)
                    size += len(chunk)
                    self._bytes_in_hand += len(chunk)
                    if size > limits.body_bytes:
                        raise too_large
                    if self._bytes_in_hand > limits.bytes_in_hand:
                        raise RefusalError("busy", "too many large bodies are in hand; ask again")
        except (TimeoutError, ClientDisconnect):
            raise RefusalError("too-slow", f"the body did not arrive within {limits.body_seconds:g} s") from None
