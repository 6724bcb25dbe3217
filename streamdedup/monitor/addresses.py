"""Listening addresses, for the metrics port and the API."""

import ipaddress
import socket

from streamdedup.errors import SettingsError

LISTEN_BACKLOG = 128


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def names_loopback(host_header: str) -> bool:
    """Whether a request's Host header, with or without a port, names this machine's loopback."""
    host, _, port = host_header.rpartition(":")
    return is_loopback(host if port.isdigit() else host_header)


def listen(host: str, port: int, flag: str) -> socket.socket:
    """Opens a listening socket. Raises SettingsError if it cannot, naming `flag`-port and `flag`-host."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host.strip("[]"), port))
        listener.listen(LISTEN_BACKLOG)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded.
        listener.close()
        cause = getattr(error, "strerror", None) or error
        raise SettingsError(
            f"cannot listen on {host}:{port} ({cause}); choose another {flag}-port or {flag}-host"
        ) from None
    return listener


def url_of(host: str, port: int) -> str:
    host = host.strip("[]")
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
