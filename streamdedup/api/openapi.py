"""The OpenAPI document. FastAPI describes the routes and parameters, and msgspec the answers."""

from collections import defaultdict
from importlib.metadata import version
from typing import Any

import msgspec
from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi

from streamdedup.api.corrections import MOST_CORRECTIONS, CorrectionRequest, Receipt
from streamdedup.api.limits import ApiLimits
from streamdedup.api.questions import CorrectionList, FoundDocument, MessagePage, MessageText
from streamdedup.api.refusals import STATUS_OF, Refusal
from streamdedup.model import Verdict
from streamdedup.stories.record import StoryRecord

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_ONLY_FOR_WRITES = ("read-only", "cannot-correct")
_STRUCTS = (
    Verdict,
    StoryRecord,
    FoundDocument,
    MessagePage,
    MessageText,
    CorrectionList,
    CorrectionRequest,
    Receipt,
    Refusal,
)
_EXAMPLE = {
    "id": "draft-1",
    "title": "Ferry launched",
    "text": "Port Averly put its first electric ferry into service.",
}


def check_operation(limits: ApiLimits) -> Json:
    """A record that cannot be read gets the verdict `dead-letter`, so the schema takes any value for one."""
    record = {"description": "One record, as a producer would send it.", "not": {"type": "array"}}
    records = {"type": "array", "items": {}, "maxItems": limits.list_length}
    content: Json = {"application/json": {"schema": {"anyOf": [record, records]}, "example": _EXAMPLE}}
    content |= {"text/html": {}, "application/octet-stream": {}}
    answers = {"type": "array", "items": {"anyOf": [_reference(Verdict), _reference(Refusal)]}}
    responses = _responses({"anyOf": [_reference(Verdict), answers]}, impossible={"not-found", *_ONLY_FOR_WRITES})
    return {"requestBody": {"required": True, "content": content}, "responses": responses}


def lookup_operation(answer: type) -> Json:
    return {"responses": _responses(_reference(answer), {"too-slow", "too-large", "unavailable", *_ONLY_FOR_WRITES})}


def export_operation() -> Json:
    operation = lookup_operation(Refusal)
    operation["responses"]["200"] = {
        "description": "A labelled pair on each line.",
        "content": {"application/jsonl": {}},
    }
    return operation


def write_operation(has_body: bool) -> Json:
    receipts = {"type": "array", "items": {"anyOf": [_reference(Receipt), _reference(Refusal)]}}
    answer = {"anyOf": [_reference(Receipt), receipts]} if has_body else _reference(Receipt)
    operation = {"security": [{"write-token": []}], "responses": _responses(answer, impossible={"not-held"})}
    if has_body:
        one = _reference(CorrectionRequest)
        schema = {"anyOf": [one, {"type": "array", "items": one, "maxItems": MOST_CORRECTIONS}]}
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    return operation


def document_of(app: FastAPI, needs_token: bool, has_scopes: bool) -> Json:
    """Describes the API as this process is set up."""
    if app.openapi_schema:
        return app.openapi_schema
    summary = "Questions to the live index and its decision log. Only a correction changes anything."
    document = get_openapi(title="streamdedup", version=version("streamdedup"), summary=summary, routes=app.routes)
    _, schemas = msgspec.json.schema_components(_STRUCTS, ref_template=_REFERENCE)
    schemas["Refusal"]["properties"]["error"]["enum"] = list(STATUS_OF)
    bearer = {"type": "http", "scheme": "bearer"}
    document["components"] = {"schemas": schemas, "securitySchemes": {"token": bearer, "write-token": bearer}}
    for path in document["paths"].values():
        for operation in path.values():
            operation["responses"].pop("422", None)  # FastAPI's own; a wrong parameter gets a 400 here.
            operation["parameters"] = _parameters_of(operation, has_scopes)
    if needs_token:
        document["security"] = [{"token": []}]
    app.openapi_schema = document
    return document


def _parameters_of(operation: Json, has_scopes: bool) -> list[Json]:
    parameters = operation.get("parameters", [])
    others = [each for each in parameters if each["name"] != "scope"]
    if not has_scopes or others == parameters:
        return others
    scope = {"name": "scope", "in": "query", "description": "The scope to look in."}
    schema = {"type": "string", "minLength": 1}
    return [*others, {**scope, "schema": schema, "required": operation["operationId"] in ("document", "undo")}]


def _responses(answer: Json, impossible: set[str]) -> Json:
    codes_by_status = defaultdict(list)
    for code, status in STATUS_OF.items():
        if code not in impossible and code != "wrong-method":
            codes_by_status[status].append(f"`{code}`")
    responses = {"200": _response("The answer.", answer)}
    for status, codes in codes_by_status.items():
        responses[str(status.value)] = _response(f"Refused as {' or '.join(codes)}.", _reference(Refusal))
    return responses


def _response(description: str, schema: Json) -> Json:
    return {"description": description, "content": {"application/json": {"schema": schema}}}


def _reference(struct: type) -> Json:
    return {"$ref": _REFERENCE.format(name=struct.__name__)}
