"""Tells loopback addresses from others. It imports nothing heavy, since settings use it."""

import ipaddress
from collections.abc import Mapping


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def names_loopback(host_header: str) -> bool:
    """Whether a request's Host header, with or without a port, names this machine's loopback."""
    host, _, port = host_header.rpartition(":")
    return is_loopback(host if port.isdigit() else host_header)


def is_proxied(headers: Mapping[str, str]) -> bool:
    """Whether a proxy says that it has passed a request on. Its caller may then be anyone."""
    return "x-forwarded-for" in headers or "forwarded" in headers
