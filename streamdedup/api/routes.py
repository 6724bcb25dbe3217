"""The API's routes."""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Annotated, Literal

import msgspec
from fastapi import FastAPI, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BeforeValidator, StringConstraints
from starlette.exceptions import HTTPException

from streamdedup.api import corrections, openapi
from streamdedup.api.admission import Admission
from streamdedup.api.corrections import Corrector, Receipt, Wish
from streamdedup.api.gate import OPENAPI_PATH, Access, json_response, refusal_response
from streamdedup.api.limits import ApiLimits
from streamdedup.api.questions import (
    Check,
    CorrectionList,
    FoundDocument,
    MessagePage,
    MessageText,
    Questions,
    without_quotations,
)
from streamdedup.api.refusals import Refusal, RefusalError, refusal_of_all
from streamdedup.decisions import entries
from streamdedup.model import Outcome
from streamdedup.stories.record import StoryRecord

_Scope = Annotated[str | None, Query(min_length=1)]
_Format = Annotated[
    Literal["auto", "json", "text", "html"] | None, Query(description="What the body holds, in place of `--format`.")
]
_Key = Annotated[str | None, Query(description="The record's Kafka key, for a feed that reads fields from it.")]
_Headers = Annotated[
    tuple[Annotated[str, StringConstraints(pattern="=")], ...],
    Query(description="One of the record's Kafka headers, as NAME=VALUE. May be repeated."),
]
_Story = Annotated[str, Path(description="The `story` of a verdict.")]
_Id = Annotated[str, Query(min_length=1, description="A message's id, or its URL.")]
_Source = Annotated[str | None, Query(description="The message's `source`, where several have the id.")]


def _parse_time(text: str) -> int | datetime:
    """Pydantic alone would take a number with a fraction for seconds."""
    return int(text) if text.lstrip("-").isdecimal() else datetime.fromisoformat(text.upper())


_Time = Annotated[
    int | datetime | None, BeforeValidator(_parse_time), Query(description="Milliseconds since 1970, or ISO 8601.")
]


def build_app(
    questions: Questions, corrector: Corrector, admission: Admission, limits: ApiLimits, access: Access
) -> FastAPI:
    """The routes' docstrings go into the OpenAPI document."""
    app = FastAPI(openapi_url=OPENAPI_PATH, docs_url=None, redoc_url=None, redirect_slashes=False)
    answers = openapi.lookup_operation

    @app.post("/v1/check", operation_id="check", openapi_extra=openapi.check_operation(limits))
    async def check(
        request: Request, scope: _Scope = None, format: _Format = None, key: _Key = None, header: _Headers = ()
    ) -> Response:
        """Gives the verdict that a record would get if it were the feed's next, and remembers nothing.

        The body is one record, read as the feed's are, or a JSON list of them. Each is judged on its own.
        """
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if format is None and media_type == "text/html":
            format = "html"
        is_json = media_type == "application/json" and "content-encoding" not in request.headers
        headers = [_kafka_header(pair) for pair in header]
        async with admission.body_of(request) as body:
            if not body and not media_type:
                raise RefusalError("bad-request", "the body is empty; send a record, or a JSON list of them")
            asked = Check(body, is_json, format, scope, key.encode() if key else None, headers)
            answer = await admission.check(asked)
        return json_response(without_quotations(answer) if access.hides_text(request.scope) else answer)

    @app.get("/v1/documents", operation_id="document", openapi_extra=answers(FoundDocument))
    async def document(id: _Id, scope: _Scope = None) -> Response:
        """Finds a message that was delivered as unique, by its id or URL."""
        return json_response(await admission.look_up(partial(questions.document, id, scope)))

    @app.get("/v1/stories/{story}", operation_id="story", openapi_extra=answers(StoryRecord))
    async def story(request: Request, story: _Story, scope: _Scope = None) -> Response:
        """Gives a story's current record."""
        record = await admission.look_up(partial(questions.story, story, scope))
        return json_response(msgspec.structs.replace(record, title="") if access.hides_text(request.scope) else record)

    @app.get("/v1/stories/{story}/best", operation_id="best", openapi_extra=answers(MessageText))
    async def best(story: _Story, scope: _Scope = None) -> Response:
        """Gives the text of a story's `best` message."""
        return json_response(await admission.run_slowly(partial(questions.best_text, story, scope)))

    @app.get("/v1/messages", operation_id="messages", openapi_extra=answers(MessagePage))
    async def messages(
        id: Annotated[str | None, Query(description="A message's id, or its URL.")] = None,
        verdict: Outcome | None = None,
        story: str | None = None,
        scope: _Scope = None,
        outlet: str | None = None,
        q: Annotated[str | None, Query(description="Words that the title must have.")] = None,
        since: _Time = None,
        until: _Time = None,
        order: Annotated[
            Literal["newest", "doubt"], Query(description="`doubt` puts the scores nearest the threshold first.")
        ] = "newest",
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
        after: Annotated[
            str | None, Query(pattern="^([0-9a-f]{44})?$", description="The `next` of the page before.")
        ] = None,
    ) -> Response:
        """Lists the verdicts of the window, a page at a time."""
        query = entries.Query(
            id=id,
            verdict=verdict,
            story=story,
            scope=scope,
            outlet=outlet,
            q=q,
            since=_milliseconds(since),
            until=_milliseconds(until),
            order=order,
            limit=limit,
            after=after or None,
        )
        return json_response(await admission.run_slowly(partial(questions.messages, query)))

    @app.get("/v1/messages/text", operation_id="text", openapi_extra=answers(MessageText))
    async def text(id: _Id, scope: _Scope = None, source: _Source = None) -> Response:
        """Gives a message's text, and how it differs from the earlier one with which it was compared."""
        return json_response(await admission.run_slowly(partial(questions.text, id, scope, source)))

    @app.get("/v1/corrections", operation_id="corrections", openapi_extra=answers(CorrectionList))
    async def list_corrections(scope: _Scope = None) -> Response:
        """Lists the corrections, and gives the cross-validated share right with and without them."""
        return json_response(await admission.run_slowly(partial(questions.corrections, scope)))

    @app.get("/v1/corrections/export", operation_id="export", openapi_extra=openapi.export_operation())
    async def export(scope: _Scope = None) -> Response:
        """Gives the corrected pairs as JSON Lines, which `streamdedup evaluate` reads."""
        rows = await admission.run_slowly(partial(questions.corrected_pairs, scope))
        return Response(msgspec.json.Encoder().encode_lines(rows), media_type="application/jsonl")

    @app.post("/v1/corrections", operation_id="correct", openapi_extra=openapi.write_operation(has_body=True))
    async def correct(request: Request) -> Response:
        """Corrects or confirms a verdict, or a list of them. A withheld message that is corrected gets delivered."""
        access.check_write(request.headers)
        async with admission.body_of(request) as body:
            wishes, is_list = corrections.parse(body)
        return _receipts(await corrector.correct(wishes), is_list)

    @app.delete("/v1/corrections", operation_id="undo", openapi_extra=openapi.write_operation(has_body=False))
    async def undo(
        request: Request, id: Annotated[str, Query(min_length=1)], scope: str | None = None, source: _Source = None
    ) -> Response:
        """Undoes a correction, so that it teaches nothing. A message that it delivered stays delivered."""
        access.check_write(request.headers)
        return _receipts(await corrector.correct([Wish(id, None, scope, source)]), is_list=False)

    app.exception_handler(RequestValidationError)(_refuse_parameter)
    app.exception_handler(HTTPException)(_refuse_route)
    app.openapi = partial(openapi.document_of, app, access.needs_token, questions.has_scopes)  # type: ignore[method-assign]
    return app


def _kafka_header(pair: str) -> tuple[str, bytes]:
    name, _, value = pair.partition("=")
    return name, value.encode()


def _milliseconds(time: int | datetime | None) -> int | None:
    if isinstance(time, datetime):
        return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)
    return None if time is None else max(-(2**62), min(time, 2**62))


def _receipts(results: Sequence[Receipt | Refusal], is_list: bool) -> Response:
    """In a list, a refusal stands in for a correction that cannot be made, unless that is so for them all."""
    if error := refusal_of_all(results):
        raise error
    return json_response(results if is_list else results[0])


async def _refuse_parameter(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return refusal_response(RefusalError("bad-request", f"the parameter `{first['loc'][1]}`: {first['msg'].lower()}"))


async def _refuse_route(request: Request, error: HTTPException) -> Response:
    paths = request.app.openapi()["paths"]
    routes = ", ".join(f"{method.upper()} {path}" for path, methods in paths.items() for method in methods)
    code = "wrong-method" if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED else "not-found"
    response = refusal_response(RefusalError(code, f"the console is at /, and {OPENAPI_PATH} describes {routes}"))
    response.headers.update(error.headers or {})
    if code == "wrong-method" and (methods := paths.get(request.scope["path"])):
        response.headers["Allow"] = ", ".join(map(str.upper, methods))  # Starlette names only the first route's.
    return response
