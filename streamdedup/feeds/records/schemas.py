"""Turns a registry's schemas into decoders, with confluent-kafka's client and deserialisers."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from streamdedup.errors import SettingsError
from streamdedup.feeds.records.registry import Framed, RegistryUnavailableError
from streamdedup.feeds.rejections import MALFORMED, UNKNOWN_SCHEMA, RecordError

Decoder = Callable[[Framed], Any]

# The registry's own codes for a missing subject, version or schema. A bare 404 is a proxy or a wrong URL.
_NOT_REGISTERED = (40401, 40402, 40403)
_NUMERIC_OPTIONS = ("timeout", "cache.", "max.retries", "retries.")
# The caller retries, and must stay responsive meanwhile.
_DEFAULTS = {"timeout": 5, "max.retries": 0}


@contextmanager
def _asking() -> Iterator[None]:
    """Only the registry's word that a schema does not exist is held against a record."""
    try:
        yield
    except SchemaRegistryError as error:
        if error.error_code in _NOT_REGISTERED:
            raise RecordError(UNKNOWN_SCHEMA, "the Schema Registry does not know the record's schema") from None
        advice = "; check --registry-option" if error.http_status_code in (401, 403) else ""
        raise RegistryUnavailableError(f"the Schema Registry answered HTTP {error.http_status_code}{advice}") from None
    except Exception as error:  # Its text may hold the URL, and so a password.
        raise RegistryUnavailableError(f"no answer from the Schema Registry ({type(error).__name__})") from None


class _Client(SchemaRegistryClient):
    """Tells an outage from a bad record, also when a deserialiser is the one asking."""

    get_schema = _asking()(SchemaRegistryClient.get_schema)
    get_schema_by_guid = _asking()(SchemaRegistryClient.get_schema_by_guid)
    get_version = _asking()(SchemaRegistryClient.get_version)


class Schemas:
    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        try:
            typed = {
                name: int(value) if name.startswith(_NUMERIC_OPTIONS) else value for name, value in options.items()
            }
            # The client caches by id whatever the format, so Protobuf's binary form needs a client of its own.
            self._client, self._binary_client = (_Client({**_DEFAULTS, **typed, "url": url}) for _ in range(2))
        except (ValueError, TypeError, OSError) as error:
            is_safe_to_show = str(error).startswith(("Unrecognized properties", "basic.auth", "Missing required"))
            cause = str(error) if is_safe_to_show else "the URL, a number or a certificate file is not valid"
            raise SettingsError(f"schema-registry: {cause}") from None
        self._decoders: dict[int | str, Decoder] = {}

    def decoder_for(self, framed: Framed) -> Decoder:
        if framed.schema not in self._decoders:
            kind = _fetch(self._client, framed.schema, None).schema_type or "AVRO"
            if kind == "PROTOBUF":
                self._decoders[framed.schema] = self._protobuf(_fetch(self._binary_client, framed.schema, "serialized"))
            else:
                self._decoders[framed.schema] = self._avro() if kind == "AVRO" else lambda framed: framed.payload
        return self._decoders[framed.schema]

    def close(self) -> None:
        for client in (self._client, self._binary_client):
            client.close()

    def _avro(self) -> Decoder:
        deserialize = AvroDeserializer(self._client)

        def decode(framed: Framed) -> Any:
            value = deserialize(framed.frame + framed.payload)
            if not isinstance(value, dict | str):
                raise RecordError(MALFORMED, "the Avro value is neither a record nor a string")
            return value

        return decode

    def _protobuf(self, schema: Schema) -> Decoder:
        """The deserialiser wants a generated class, so one is built from the registered descriptor."""
        file = self._add_file(descriptor_pool.DescriptorPool(), "streamdedup-record.proto", schema)
        outline = FileDescriptorProto.FromString(file.serialized_pb)
        deserializers: dict[tuple[int, ...], Any] = {}

        def decode(framed: Framed) -> Any:
            data, schema_id = framed.frame + framed.payload, SchemaId("PROTOBUF")
            schema_id.from_bytes(io.BytesIO(data))
            path = tuple(schema_id.message_indexes or [0])
            if path not in deserializers:
                descriptor = file.message_types_by_name[outline.message_type[path[0]].name]
                for index in path[1:]:
                    descriptor = descriptor.nested_types[index]
                deserializers[path] = ProtobufDeserializer(message_factory.GetMessageClass(descriptor))
            message = deserializers[path](data)
            record = json_format.MessageToDict(message, preserving_proto_field_name=True)
            # Bytes stay bytes, where the JSON form has base64.
            return record | {field.name: value for field, value in message.ListFields() if isinstance(value, bytes)}

        return decode

    def _add_file(self, pool: Any, name: str, schema: Schema) -> FileDescriptor:
        proto = FileDescriptorProto.FromString(base64.b64decode(schema.schema_str or ""))
        proto.name = name
        references = {reference.name: reference for reference in schema.references or ()}
        for needed in proto.dependency:
            if reference := references.get(needed):
                subject, version = reference.subject or "", reference.version or -1
                registered = self._binary_client.get_version(subject, version, deleted=True, fmt="serialized")
                self._add_file(pool, needed, registered.schema)
            else:
                _add_well_known(pool, descriptor_pool.Default().FindFileByName(needed))
        file: FileDescriptor = pool.AddSerializedFile(proto.SerializeToString())
        return file


def _fetch(client: SchemaRegistryClient, schema: int | str, form: str | None) -> Schema:
    return client.get_schema(schema, fmt=form) if isinstance(schema, int) else client.get_schema_by_guid(schema, form)


def _add_well_known(pool: Any, file: Any) -> None:
    for needed in file.dependencies:
        _add_well_known(pool, needed)
    pool.AddSerializedFile(file.serialized_pb)
