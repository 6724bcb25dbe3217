"""How the other parts encode their entries in the store."""

from collections.abc import Callable, Collection

import msgspec

_to_msgpack = msgspec.msgpack.Encoder().encode


def pack(value: object, encode: Callable[[object], bytes] = _to_msgpack) -> bytes:
    """Encodes a value, by default as MessagePack. A lone surrogate, which UTF-8 cannot hold, becomes `?`."""
    try:
        return encode(value)
    except UnicodeEncodeError:
        return encode(_without_surrogates(msgspec.to_builtins(value, builtin_types=[bytes])))


def pack_each(values: Collection[object]) -> list[bytes]:
    """Does as `pack` for many at once."""
    try:
        return list(map(_to_msgpack, values))
    except UnicodeEncodeError:
        return list(map(pack, values))


def _without_surrogates(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, list | tuple):
        return [_without_surrogates(each) for each in value]
    if isinstance(value, dict):
        return {key: _without_surrogates(each) for key, each in value.items()}
    return value
