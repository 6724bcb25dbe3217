"""Who may ask: the token, the Host header, and which web pages may call."""

import hmac
from collections.abc import Mapping
from urllib.parse import urlsplit

from streamdedup.api.refusals import RefusalError
from streamdedup.monitor.addresses import is_loopback, names_loopback


class Access:
    """`headers` have lower-case names.

    On loopback, the danger is a web page in a browser on this machine. It may point its own host name at 127.0.0.1,
    which the Host header gives away, or call across origins, which the Origin header does.
    """

    def __init__(self, token: str | None, listens_on_loopback: bool) -> None:
        self._token = token
        self._listens_on_loopback = listens_on_loopback

    @property
    def needs_token(self) -> bool:
        return self._token is not None

    def check_caller(self, headers: Mapping[str, str]) -> None:
        """Raises RefusalError for a request that may have come from a stranger's web page."""
        if self._listens_on_loopback and not names_loopback(headers.get("host", "")):
            raise RefusalError("foreign-host", "the API listens on loopback; call it as 127.0.0.1 or localhost")
        if "origin" in headers and not self.allows_origin(headers["origin"]):
            raise RefusalError("foreign-host", "with no token set, only pages served on loopback may call the API")

    def check_token(self, headers: Mapping[str, str]) -> None:
        """Raises RefusalError if a token is set and the request does not have it."""
        if self._token is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._token.encode()):
            raise RefusalError("no-token", "the token is missing or wrong; send `Authorization: Bearer TOKEN`")

    def allows_origin(self, origin: str) -> bool:
        """A browser never adds a token by itself, so where one is needed, any page may try."""
        if self.needs_token:
            return True
        try:
            return is_loopback(urlsplit(origin).hostname or "")
        except ValueError:
            return False
