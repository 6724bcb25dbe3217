"""Reads Protobuf with no generated classes, from a registered descriptor or from `.proto` text."""

import base64
import importlib
import io
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool, json_format, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError, Message

from streamdedup.feeds.records.registry import Framed
from streamdedup.feeds.rejections import UNKNOWN_SCHEMA, RecordError

_OWN_NAME = "streamdedup-record.proto"
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*')|//[^\n]*|/\*.*?\*/""", re.S)  # The group is a string, which stays.
_IMPORT = re.compile(r"""\bimport\s*(?:public|weak)?\s*["']([^"']+)["']\s*;""")
_GOOGLE_FILE = re.compile(r"(google(?:/\w+)+)\.proto")
_COMPILE_SECONDS = 60


class ProtobufDecoder:
    """Decodes the messages of one schema. `fetch` gets a schema that it refers to.

    The constructor blocks on the registry and the compiler, and raises RecordError if the schema cannot be used.
    """

    def __init__(self, schema: Schema, fetch: Callable[[SchemaReference], Schema]) -> None:
        self._fetch = fetch
        self._files: dict[str, FileDescriptorProto] = {}  # Each comes after those that it imports.
        self._pool = descriptor_pool.DescriptorPool()
        try:
            self._add_registered(_OWN_NAME, schema)
            for file in self._files.values():
                self._pool.AddSerializedFile(file.SerializeToString())
        except (DecodeError, TypeError, ValueError, RecursionError):
            raise RecordError(UNKNOWN_SCHEMA, "its Protobuf descriptor is not valid") from None
        except OSError as error:
            reason = f"compiling its .proto text needs a temporary folder and a process: {error.strerror}"
            raise RecordError(UNKNOWN_SCHEMA, reason) from None

    def decode(self, framed: Framed) -> dict[str, Any]:
        """Returns the message's fields. Raises whatever the parser does on bad bytes."""
        data, schema_id = io.BytesIO(framed.frame + framed.payload), SchemaId("PROTOBUF")
        schema_id.from_bytes(data)
        # The indexes lead to the message's type: among the file's types, and then among those nested in it.
        first, *nested = schema_id.message_indexes or [0]
        name = self._files[_OWN_NAME].message_type[first].name
        descriptor = self._pool.FindFileByName(_OWN_NAME).message_types_by_name[name]
        for index in nested:
            descriptor = descriptor.nested_types[index]
        message = message_factory.GetMessageClass(descriptor).FromString(data.read())
        if "google/protobuf/any.proto" in self._files:
            self._clear_unknown_types(message)
        # Protobuf does not send a zero, but a tenant or a count of 0 is a value like any other.
        record = json_format.MessageToDict(
            message,
            always_print_fields_with_no_presence=True,
            preserving_proto_field_name=True,
            descriptor_pool=self._pool,
        )
        # Bytes stay bytes, where the JSON form has base64.
        return record | {field.name: value for field, value in message.ListFields() if isinstance(value, bytes)}

    def _clear_unknown_types(self, message: Message) -> None:
        """Empties each `Any` whose type the schema does not define, so that the record's other fields can be read."""
        if message.DESCRIPTOR.full_name == "google.protobuf.Any":
            try:
                self._pool.FindMessageTypeByName(cast(Any, message).TypeName())
            except KeyError:
                message.Clear()
        for field, value in message.ListFields():
            if field.message_type:
                items = value.values() if isinstance(value, Mapping) else value
                for item in [value] if isinstance(value, Message) else items:
                    if isinstance(item, Message):
                        self._clear_unknown_types(item)

    def _add_registered(self, name: str, schema: Schema) -> None:
        source = schema.schema_str or ""
        if _BASE64.fullmatch(source):
            file = FileDescriptorProto.FromString(base64.b64decode(source))
            self._add_imports(list(file.dependency), schema)
        else:
            self._add_imports(_IMPORT.findall(_COMMENT.sub(r"\1", source)), schema)
            file = _compile(source, FileDescriptorSet(file=self._files.values()))
        file.name = name
        self._files[name] = file

    def _add_imports(self, names: list[str], importer: Schema) -> None:
        references = {reference.name: reference for reference in importer.references or ()}
        for name in names:
            if name in self._files:
                continue
            if name in references:
                self._add_registered(name, self._fetch(references[name]))
            else:
                self._add_built_in(_built_in(name))

    def _add_built_in(self, file: Any) -> None:
        for imported in file.dependencies:
            self._add_built_in(imported)
        self._files.setdefault(file.name, FileDescriptorProto.FromString(file.serialized_pb))


def _built_in(name: str) -> Any:
    """Returns one of Google's or Confluent's own files, which a registry expects every client to have."""
    try:
        importlib.import_module("confluent_kafka.schema_registry.protobuf")  # It registers Confluent's.
        if google_file := _GOOGLE_FILE.fullmatch(name):
            importlib.import_module(google_file[1].replace("/", ".") + "_pb2")
        return descriptor_pool.Default().FindFileByName(name)
    except (ImportError, KeyError):
        raise RecordError(UNKNOWN_SCHEMA, f"it imports {name!r}, which is not among its references") from None


def _compile(source: str, imports: FileDescriptorSet) -> FileDescriptorProto:
    """Runs protoc in a process of its own, since it prints its errors and does not return them."""
    with tempfile.TemporaryDirectory(prefix="streamdedup-proto-") as folder:
        source_path, imports_path, output_path = (Path(folder, name) for name in (_OWN_NAME, "imports", "output"))
        source_path.write_text(source, encoding="utf-8")
        imports_path.write_bytes(imports.SerializeToString())
        command = [sys.executable, "-m", "grpc_tools.protoc", f"--proto_path={folder}", str(source_path)]
        command += [f"--descriptor_set_in={imports_path}", f"--descriptor_set_out={output_path}"]
        try:
            subprocess.run(command, capture_output=True, text=True, check=True, timeout=_COMPILE_SECONDS)
        except subprocess.TimeoutExpired:
            raise RecordError(UNKNOWN_SCHEMA, "its .proto text takes too long to compile") from None
        except subprocess.CalledProcessError as error:
            cause = error.stderr.strip().rpartition("\n")[2].replace(f"{source_path}:", "line ")
            raise RecordError(UNKNOWN_SCHEMA, f"its .proto text does not compile: {cause[:200]}") from None
        return FileDescriptorSet.FromString(output_path.read_bytes()).file[0]
