"""Why a question gets no answer."""

from collections.abc import Sequence
from http import HTTPStatus

from msgspec import Struct

# Callers branch on these codes, so the set only grows.
STATUS_OF = {
    "bad-request": HTTPStatus.BAD_REQUEST,
    "no-token": HTTPStatus.UNAUTHORIZED,
    "foreign-host": HTTPStatus.FORBIDDEN,
    "other-user": HTTPStatus.FORBIDDEN,
    "read-only": HTTPStatus.FORBIDDEN,
    "not-found": HTTPStatus.NOT_FOUND,
    "wrong-method": HTTPStatus.METHOD_NOT_ALLOWED,
    "too-slow": HTTPStatus.REQUEST_TIMEOUT,
    "cannot-correct": HTTPStatus.CONFLICT,
    "too-large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "not-held": HTTPStatus.MISDIRECTED_REQUEST,
    "behind": HTTPStatus.SERVICE_UNAVAILABLE,
    "busy": HTTPStatus.SERVICE_UNAVAILABLE,
    "unavailable": HTTPStatus.SERVICE_UNAVAILABLE,
}


class Refusal(Struct, frozen=True):
    """Stands in place of an answer. `error` is a fixed code, and `message` gives the cause and the way forward."""

    error: str
    message: str


class RefusalError(Exception):
    """Becomes the reply. `code` is a key of `STATUS_OF`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.refusal = Refusal(code, message)
        self.status = STATUS_OF[code]

    @property
    def headers(self) -> dict[str, str]:
        if self.status == HTTPStatus.UNAUTHORIZED:
            return {"WWW-Authenticate": "Bearer"}
        return {"Retry-After": "1"} if self.status == HTTPStatus.SERVICE_UNAVAILABLE else {}


def refusal_of_all(answers: Sequence[object]) -> RefusalError | None:
    """Returns the first refusal as an error if every answer is one. Otherwise each stays in its place in the list."""
    refusals = [answer for answer in answers if isinstance(answer, Refusal)]
    if refusals and len(refusals) == len(answers):
        return RefusalError(refusals[0].error, refusals[0].message)
    return None


def refuse(error: RefusalError) -> None:
    """What to do with a refusal where the caller names nothing else: raise it."""
    raise error
