"""Takes corrections from callers, and hands them to the feed."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from streamdedup.api.admission import Admission
from streamdedup.api.refusals import Refusal, RefusalError
from streamdedup.api.shards import Outcomes, Shards
from streamdedup.decisions.corrections import Corrected, Correction
from streamdedup.decisions.entries import Choice
from streamdedup.errors import StreamdedupError

MOST_CORRECTIONS = 1000
_WAIT_SECONDS = 3


class CorrectionRequest(Struct, frozen=True):
    """The right verdict for the newest message with this id in this scope, or for the one read from `source`."""

    id: Annotated[str, Meta(min_length=1)]
    verdict: Choice
    scope: str | None = None
    source: str | None = None


class Receipt(Struct, frozen=True):
    """A correction that the feed has taken. It is `applied` once the shard's owner has done so."""

    id: str
    scope: str
    source: str
    verdict: Choice | None
    applied: bool


class Wish(Struct, frozen=True):
    """A correction as it was asked for. A `verdict` of None undoes one, and a `scope` of None is yet to be found."""

    id: str
    verdict: Choice | None
    scope: str | None
    source: str | None


def parse(body: bytes) -> tuple[list[Wish], bool]:
    """Returns the corrections in a request's body, and whether it was a list. Raises RefusalError."""
    kind = CorrectionRequest | Annotated[list[CorrectionRequest], Meta(max_length=MOST_CORRECTIONS)]
    try:
        asked = msgspec.json.decode(body.decode("utf-8-sig"), type=kind)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        shape = '{"id": ..., "scope": ..., "verdict": "unique" or "duplicate"}'
        raise RefusalError("bad-request", f"{error}; send {shape}, or a list of up to {MOST_CORRECTIONS:,}") from None
    requests = asked if isinstance(asked, list) else [asked]
    return [Wish(each.id, each.verdict, each.scope, each.source) for each in requests], isinstance(asked, list)


class Corrector:
    """For the event loop's thread. `has_scopes` says whether the feed has any."""

    def __init__(self, shards: Shards, admission: Admission, has_scopes: bool) -> None:
        self._shards, self._admission, self._has_scopes = shards, admission, has_scopes

    async def correct(self, wishes: Sequence[Wish]) -> list[Receipt | Refusal]:
        """Submits those that can be made, and waits a moment for them to take effect.

        Raises RefusalError if the feed cannot take them. Sending a correction twice does no harm.
        """
        results, outcomes = await self._admission.run_in_order(partial(self._submit, wishes))
        problems: Iterator[str | None] = iter([])
        deadline = time.monotonic() + _WAIT_SECONDS
        with suppress(StreamdedupError, TimeoutError):  # They are in Kafka all the same.
            if outcomes:
                waiting = asyncio.to_thread(lambda: outcomes(deadline - time.monotonic()))
                problems = iter(await asyncio.wait_for(waiting, 2 * _WAIT_SECONDS))
        return [_receipt(each, next(problems, None)) if isinstance(each, Correction) else each for each in results]

    def _submit(self, wishes: Sequence[Wish]) -> tuple[list[Correction | Refusal], Outcomes | None]:
        submit = self._shards.submit
        if submit is None:
            raise RefusalError("behind", "this process is starting; ask again, or ask another")
        results = self._try_out(wishes)
        corrections = [result for result in results if isinstance(result, Correction)]
        try:
            return results, submit(corrections) if corrections else None
        except StreamdedupError as error:
            raise RefusalError("unavailable", f"the corrections may not have been taken: {error}") from None

    def _try_out(self, wishes: Sequence[Wish]) -> list[Correction | Refusal]:
        """Refuses what the owner would, and names the exact message of the rest.

        If this process lacks the shard or is behind, only the owner can tell, so the correction goes on as it is.
        """
        corrections = [Correction(wish.id, wish.scope or "", wish.verdict, wish.source or "") for wish in wishes]
        outcomes = self._dry_run(corrections)
        results: list[Correction | Refusal] = []
        for wish, correction in zip(wishes, corrections, strict=True):
            outcome = outcomes.get(correction)
            if wish.scope is None and self._has_scopes:
                results.append(Refusal("bad-request", "this feed has scopes, so name the message's `scope`"))
            elif outcome is None:
                results.append(correction)
            elif outcome.entry is None and (outcome.problem or not (outcome.changed or correction.verdict)):
                results.append(Refusal("not-found", "no message in the decision log has this id in this scope"))
            elif outcome.problem and not (outcome.entry and outcome.entry.verdict.is_duplicate):
                # The owner reads a withheld message from Kafka, so it may succeed where the log has no text.
                results.append(Refusal("cannot-correct", outcome.problem))
            else:
                results.append(replace(correction, source=outcome.entry.source) if outcome.entry else correction)
        return results

    def _dry_run(self, corrections: Sequence[Correction]) -> dict[Correction, Corrected]:
        """Returns what each would do now, but for those whose shard cannot answer. It changes nothing."""
        by_shard = defaultdict(list)
        for correction in corrections:
            by_shard[self._shards.number_of(correction.scope)].append(correction)
        outcomes: dict[Correction, Corrected] = {}
        for number, its_corrections in by_shard.items():
            with suppress(RefusalError), self._shards.borrow(number) as engine:
                outcomes.update(zip(its_corrections, engine.correct(its_corrections).corrected, strict=True))
        return outcomes


def _receipt(correction: Correction, problem: str | None) -> Receipt | Refusal:
    if problem:
        return Refusal("cannot-correct", problem)
    return Receipt(correction.id, correction.scope, correction.source, correction.verdict, applied=problem is not None)
