"""The API's routes."""

from functools import partial
from http import HTTPStatus
from typing import Annotated, Literal

from fastapi import FastAPI, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import StringConstraints
from starlette.exceptions import HTTPException

from streamdedup.api import openapi
from streamdedup.api.admission import Admission
from streamdedup.api.gate import OPENAPI_PATH, json_response, refusal_response
from streamdedup.api.limits import ApiLimits
from streamdedup.api.questions import Check, FoundDocument, Questions
from streamdedup.api.refusals import RefusalError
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


def build_app(questions: Questions, admission: Admission, limits: ApiLimits, needs_token: bool) -> FastAPI:
    """The routes' docstrings go into the OpenAPI document."""
    app = FastAPI(openapi_url=OPENAPI_PATH, docs_url=None, redoc_url=None, redirect_slashes=False)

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
            return json_response(await admission.check(asked))

    @app.get("/v1/stories/{story}", operation_id="story", openapi_extra=openapi.lookup_operation(StoryRecord))
    async def story(story: _Story, scope: _Scope = None) -> Response:
        """Gives a story's current record."""
        return json_response(await admission.look_up(partial(questions.story, story, scope)))

    @app.get("/v1/documents", operation_id="document", openapi_extra=openapi.lookup_operation(FoundDocument))
    async def document(id: _Id, scope: _Scope = None) -> Response:
        """Finds a message that was delivered as unique, by its id or URL. Duplicates are not in the index."""
        return json_response(await admission.look_up(partial(questions.document, id, scope)))

    app.exception_handler(RefusalError)(_refuse)
    app.exception_handler(RequestValidationError)(_refuse_parameter)
    app.exception_handler(HTTPException)(_refuse_route)
    app.openapi = partial(openapi.document_of, app, needs_token, questions.has_scopes)  # type: ignore[method-assign]
    return app


def _kafka_header(pair: str) -> tuple[str, bytes]:
    name, _, value = pair.partition("=")
    return name, value.encode()


async def _refuse(_: Request, error: RefusalError) -> Response:
    return refusal_response(error)


async def _refuse_parameter(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return refusal_response(RefusalError("bad-request", f"the parameter `{first['loc'][1]}`: {first['msg'].lower()}"))


async def _refuse_route(_: Request, error: HTTPException) -> Response:
    code = "wrong-method" if error.status_code == HTTPStatus.METHOD_NOT_ALLOWED else "not-found"
    routes = f"POST /v1/check, GET /v1/stories/STORY, GET /v1/documents?id=ID and GET {OPENAPI_PATH}"
    response = refusal_response(RefusalError(code, f"the routes are {routes}"))
    response.headers.update(error.headers or {})
    return response
