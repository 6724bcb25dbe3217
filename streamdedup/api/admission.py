"""Takes in bodies and runs questions in threads, within the limits on size, number and time."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from streamdedup.api.limits import Limits, Pacer
from streamdedup.api.refusals import RefusalError

T = TypeVar("T")

_THREADS = 2


class Admission:
    """For the event loop's thread only. Past any limit, it raises RefusalError."""

    def __init__(self, limits: Limits, pacer: Pacer) -> None:
        self._limits, self._pacer = limits, pacer
        self._bytes_in_hand = 0
        self._questions_in_hand = 0
        # A page can take seconds to read, so pages queue apart and cannot hold up other questions.
        self._threads = ThreadPoolExecutor(_THREADS, "api")
        self._page_threads = ThreadPoolExecutor(_THREADS, "api-pages")

    def close(self) -> None:
        """Drops the questions that have not begun, and does not wait for the rest."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._page_threads.shutdown(wait=False, cancel_futures=True)

    @asynccontextmanager
    async def body_of(self, request: Request) -> AsyncIterator[bytes]:
        """Gives the whole body, which counts against the memory limit until the block ends."""
        chunks: list[bytes] = []
        try:
            await self._receive(request, chunks)
            yield b"".join(chunks)
        finally:
            self._bytes_in_hand -= sum(map(len, chunks))

    async def run(self, question: Callable[[], T], may_hold_pages: bool = False) -> T:
        """Answers `question` in another thread."""
        limits = self._limits
        if self._questions_in_hand >= limits.questions_in_hand:
            raise RefusalError("busy", f"{limits.questions_in_hand} questions are waiting already; ask again")
        threads = self._page_threads if may_hold_pages else self._threads
        self._questions_in_hand += 1
        try:
            async with asyncio.timeout(limits.answer_seconds):
                return await asyncio.wrap_future(threads.submit(self._paced, question))
        except TimeoutError:
            raise RefusalError("busy", f"there was no answer within {limits.answer_seconds:g} s; ask again") from None
        finally:
            self._questions_in_hand -= 1

    def _paced(self, question: Callable[[], T]) -> T:
        self._pacer.pace()  # This pays for the thread's previous question.
        return question()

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
