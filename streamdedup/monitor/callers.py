"""Tells whether a connection on loopback is from this process's own user. Only Linux can say: see sock_diag(7)."""

import functools
import os
import socket
import struct
import sys
from ipaddress import ip_address

from starlette.types import Scope

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF
_HEADER = struct.Struct("=IHH8x")  # Length, type and flags.
_QUESTION = struct.Struct("=BBxxI2s2s16s16s4xII")  # Family, protocol, states, two ports, two addresses and a cookie.
_ANSWER = struct.Struct("=6x2s56xII")  # The other end's port, the user and the inode.

Endpoint = tuple[str, int]


@functools.cache
def can_tell_users() -> bool:
    """Tries it on a socket of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return _user_of(listener.getsockname(), ("0.0.0.0", 0)) is not None


def is_from_another_user(request: Scope) -> bool:
    """Whether the caller is anyone but our own user or root, who could both read the state directory."""
    caller = request.get("client")
    return not caller or _user_of(caller, request["server"]) not in (0, os.geteuid())


def _user_of(end: Endpoint, other_end: Endpoint) -> int | None:
    """Returns the user whose TCP socket this is, or None if the kernel knows of no such open socket."""
    if sys.platform != "linux":
        return None
    ports = [port.to_bytes(2) for _, port in (end, other_end)]
    addresses = [ip_address(host).packed for host, _ in (end, other_end)]
    family = socket.AF_INET if len(addresses[0]) == 4 else socket.AF_INET6
    question = _QUESTION.pack(family, socket.IPPROTO_TCP, _ANY, *ports, *addresses, _ANY, _ANY)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _REQUEST) + question)
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return None
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    other_port, user, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that has been closed has no inode, and passes for root's. A listener on its port may answer in its place.
    return user if inode and other_port == ports[1] else None
