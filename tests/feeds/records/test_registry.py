"""Against a stand-in on loopback that serves the registry's REST routes for reading schemas."""

import base64
import io
import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import pytest
from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from streamdedup.errors import SettingsError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord
from tests.feeds.samples import METRO, read_one

AT = 1000 << 30
GUID = uuid.UUID(int=7)
AVRO = {
    "type": "record",
    "name": "Story",
    "fields": [
        {"name": "id", "type": "long"},
        {"name": "body", "type": ["null", "bytes"]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    ],
}
SITE_PROTO = 'syntax: "proto3" message_type { name: "Site" field { name: "name" number: 1 type: TYPE_STRING } }'
STORY_PROTO = """
    syntax: "proto3" dependency: "site.proto" dependency: "google/protobuf/timestamp.proto"
    dependency: "google/type/decimal.proto"
    message_type { name: "Unused" }
    message_type {
        name: "Story"
        field { name: "full_text" number: 1 type: TYPE_STRING }
        field { name: "site" number: 2 type: TYPE_MESSAGE type_name: ".Site" }
        field { name: "at" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
        field { name: "price" number: 4 type: TYPE_MESSAGE type_name: ".google.type.Decimal" }
    }
"""
SITE_TEXT = 'syntax = "proto3"; message Site { string name = 1; }'
STORY_TEXT = """
    syntax = "proto3";
    import "site.proto";  // import "commented/out.proto";
    import "confluent/meta.proto";
    import "google/protobuf/timestamp.proto";
    import "google/type/decimal.proto";
    message Unused {}
    message Story {
        string full_text = 1 [(confluent.field_meta) = {doc: "see https://example.org/*"}];
        Site site = 2;
        google.protobuf.Timestamp at = 3;
        google.type.Decimal price = 4;
    }
"""


def protobuf(text, source="", **rest):
    descriptor = text_format.Parse(source, FileDescriptorProto()).SerializeToString()
    return {"schemaType": "PROTOBUF", "schema": text, "serialized": base64.b64encode(descriptor).decode(), **rest}


def record_of(record_name, **types):
    """Each field has a default that does not fit its type, as Confluent's registry allows."""
    fields = [{"name": name, "type": kind, "default": None} for name, kind in types.items()]
    return {"type": "record", "name": record_name, "fields": fields}


STORY = protobuf(STORY_TEXT, STORY_PROTO, references=[{"name": "site.proto", "subject": "site", "version": 1}])
ROUTES = {
    "/schemas/ids/1": {"schema": json.dumps(AVRO)},
    f"/schemas/guids/{GUID}": {"schema": json.dumps(AVRO)},
    "/schemas/ids/2": STORY,
    "/subjects/site/versions/1": protobuf(SITE_TEXT, SITE_PROTO, id=9, subject="site", version=1),
    "/schemas/ids/3": {"schemaType": "JSON", "schema": '{"type": "object"}'},
    "/schemas/ids/4": protobuf("message Broken {"),
    "/schemas/ids/5": protobuf('import "gone.proto";'),
    "/schemas/ids/6": {
        "schemaType": "PROTOBUF",
        "schema": """syntax = "proto3"; import "google/protobuf/any.proto";
            message Event { int32 tenant = 1; google.protobuf.Any inner = 2; string title = 3; }
            message Note { string text = 1; }""",
    },
    "/schemas/ids/7": {
        "schema": json.dumps(record_of("Outer", text="string", site="wire.Site")),
        "references": [{"name": "site.avsc", "subject": "avro-site", "version": 1}],
    },
    "/subjects/avro-site/versions/1": {
        "schema": json.dumps(record_of("wire.Site", name="string")),
        "id": 8,
        "version": 1,
        "subject": "avro-site",
    },
    "/schemas/ids/1?subject=other-value": {"schema": json.dumps(record_of("Other", text="string"))},
    "/subjects": ["news-value"],
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        path = self.path if self.path in ROUTES else path
        status, answer = (200, ROUTES[path]) if path in ROUTES else (404, {"error_code": 40403, "message": "none"})
        if "subject=by-record-name" in query:
            status, answer = 404, {"error_code": 40403, "message": "none"}
        if "serialized" in answer and "format=serialized" in query:
            if self.server.serialized == "given":
                answer = {**answer, "schema": answer["serialized"]}
            elif self.server.serialized == "fails" and "references" in answer:
                status, answer = 500, {"error_code": 500, "message": "no"}
        if self.server.failure and path.startswith(self.server.failing):
            status, answer = self.server.failure, {"error_code": self.server.failure, "message": "no"}
        self.server.requests.append(self.headers.get("Authorization"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        server.failure, server.failing, server.serialized = None, "/", "given"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class Clock:
    now = 2e9

    def __call__(self):
        return self.now


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def avro_story():
    buffer = io.BytesIO()
    fastavro.schemaless_writer(buffer, AVRO, {"id": 4, "body": METRO.encode("gbk"), "at": AT})
    return buffer.getvalue()


def protobuf_story():
    second_message = b"\x02\x02"
    return second_message + b"\x0a\x04port" + b"\x12\x06\x0a\x04wire" + b"\x1a\x06\x08\x80\x80\x80\x80\x04"


def test_avro_is_read_with_its_id_in_the_value_or_in_a_header(registry):
    for value, headers in (framed(1, avro_story()), []), (avro_story(), [("__value_schema_id", b"\1" + GUID.bytes)]):
        document = read_one(value, headers=headers, schema_registry=registry.url, time_field=("at",))
        assert (document.id, document.text, document.time) == ("4", METRO, AT)


@pytest.mark.parametrize("serialized", ["given", "ignored", "fails"])
def test_protobuf_is_read_with_no_generated_class(registry, serialized):
    registry.serialized = serialized
    settings = {"schema_registry": registry.url, "time_field": ("at",), "scope_field": ("site.name",)}
    document = read_one(framed(2, protobuf_story()), **settings)
    assert (document.text, document.scope, document.time) == ("port", "wire", AT)


@pytest.mark.parametrize(("kind", "text"), [(b"x/Note", "port"), (b"x/Gone", "")])
def test_protobuf_keeps_its_zeros_and_opens_an_any_if_it_can(registry, kind, text):
    value = framed(6, b"\0\x12\x10\x0a\x06" + kind + b"\x12\x06\x0a\x04port" + b"\x1a\x04News")
    document = read_one(value, schema_registry=registry.url, text_field=("inner.text",), scope_field=("tenant",))
    assert (document.title, document.text, document.scope) == ("News", text, "0")


def test_avro_is_read_whatever_its_defaults_and_through_references(registry):
    document = read_one(framed(7, b"\x08port\x08wire"), schema_registry=registry.url)
    assert (document.text, document.outlet) == ("port", "wire")


def test_an_id_is_looked_up_under_its_topics_subject_and_then_without(registry):
    values = {"other": b"\x08port", "news": avro_story(), "by-record-name": avro_story()}
    with RecordReader(FeedSettings(schema_registry=registry.url)) as reader:
        documents = reader.read([RawRecord(framed(1, value), f"{topic}:0:0") for topic, value in values.items()])
    assert [document.text for document in documents] == ["port", METRO, METRO]


def test_framed_json_is_read_with_or_without_the_registry(registry):
    value = framed(3, b'{"text": "port"}')
    assert read_one(value, schema_registry=registry.url).text == read_one(value).text == "port"


def test_keys_are_decoded_too_and_unframed_values_still_work(registry):
    assert read_one(b"port", key=framed(1, avro_story()), schema_registry=registry.url, id_field=("@key.id",)).id == "4"


def test_faults_of_the_record_are_dead_letters(registry):
    assert read_one(framed(99, b"x"), schema_registry=registry.url).code == "unknown-schema"
    assert read_one(framed(1, avro_story()[:9]), schema_registry=registry.url).code == "malformed"
    assert "--schema-registry" in read_one(framed(1, avro_story())).reason


@pytest.mark.parametrize(
    ("status", "failing"), [(503, "/"), (401, "/"), (403, "/"), (404, "/"), (429, "/"), (500, "/subjects")]
)
def test_an_outage_is_never_a_dead_letter_and_a_known_schema_outlives_it(registry, status, failing):
    raws = [RawRecord(framed(2, protobuf_story()), "news:0:0")]
    with RecordReader(FeedSettings(schema_registry=registry.url)) as reader:
        registry.failure, registry.failing = status, failing
        with pytest.raises(RegistryUnavailableError, match=str(status)):
            reader.read(raws)
        registry.failure = None
        assert reader.read(raws)[0].text == "port"
        registry.failure = status
        assert reader.read(raws)[0].text == "port"


@pytest.mark.parametrize(("schema", "cause"), [(4, "does not compile: line 1"), (5, "imports 'gone.proto'")])
def test_a_schema_that_cannot_be_used_is_named(registry, schema, cause):
    registry.serialized = "ignored"
    rejection = read_one(framed(schema, protobuf_story()), schema_registry=registry.url)
    assert rejection.code == "unknown-schema"
    assert cause in rejection.reason


def test_an_unknown_id_is_asked_for_again_only_after_a_while(registry):
    clock = Clock()
    raws = [RawRecord(framed(99, b"x"), "news:0:0")] * 50
    with RecordReader(FeedSettings(schema_registry=registry.url), clock=clock) as reader:
        assert {rejection.code for rejection in reader.read(raws)} == {"unknown-schema"}
        asked = len(registry.requests)
        assert asked <= 2  # Under the topic's subject, and without.
        clock.now += 11
        reader.read(raws)
        assert len(registry.requests) == 2 * asked


def test_an_id_that_no_registry_can_have_is_not_asked_for(registry):
    registry.failure = 404
    key = b"\0\xf0" + bytes(range(130, 144))
    settings = {"schema_registry": registry.url, "id_field": ("@key",)}
    assert read_one(b"port", key=key, **settings).id == key.hex()
    assert read_one(framed(1 << 31, b"port " * 50), **settings).code == "malformed"
    assert registry.requests == []


@pytest.mark.parametrize(
    ("status", "failing"), [(500, "/subjects"), (404, "/schemas/ids/1"), (403, "/schemas/ids/1"), (403, "/schemas")]
)
def test_a_lasting_error_for_one_schema_becomes_a_dead_letter_until_it_is_mended(registry, status, failing):
    clock = Clock()
    value = framed(2, protobuf_story()) if failing == "/subjects" else framed(1, avro_story())
    raws = [RawRecord(value, "news:0:5")]
    with RecordReader(FeedSettings(schema_registry=registry.url), clock=clock) as reader:
        # An hour's outage of the whole registry does not count.
        for registry.failure, registry.failing, wait in [
            (403, "/", 3600),
            (503, "/", 3600),
            (503, "/", 1),
            (status, failing, 31),
        ]:
            with pytest.raises(RegistryUnavailableError, match="news:0:5"):
                reader.read(raws)
            clock.now += wait
        [rejection] = reader.read(raws)
        assert (rejection.code, str(status) in rejection.reason) == ("unknown-schema", True)
        registry.failure = None
        clock.now += 61
        assert reader.read(raws)[0].text


def test_credentials_are_sent_and_never_shown(registry):
    options = {"basic.auth.user.info": "ann:hunter2"}
    read_one(framed(1, avro_story()), schema_registry=registry.url, registry_option=options)
    assert registry.requests == ["Basic " + base64.b64encode(b"ann:hunter2").decode()]
    with pytest.raises(SettingsError) as refusal:
        RecordReader(FeedSettings(schema_registry="ann:hunter2@registry"))
    assert "hunter2" not in str(refusal.value)


def test_a_registry_that_hangs_up_is_an_outage(registry):
    registry.RequestHandlerClass = lambda *_: None
    with pytest.raises(RegistryUnavailableError, match="no answer"):
        read_one(framed(1, avro_story()), schema_registry=registry.url)
