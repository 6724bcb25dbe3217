"""Tokens for SASL OAUTHBEARER, from a function that the user names."""

import pkgutil
import runpy
import threading
import time
from collections.abc import Callable
from typing import Any

from streamdedup.errors import SettingsError
from streamdedup.kafka.failures import RetriableError

# The token and its expiry in seconds since the epoch, perhaps followed by a principal and SASL extensions.
Token = tuple[Any, ...]

# librdkafka asks again after 80% of a token's life, and must not be given the same one then.
_REUSED_SHARE = 0.5


class TokenSource:
    """Calls the user's function, and shares its token among a process's many clients. Thread-safe.

    `name` is `MODULE:FUNCTION` or `FILE.py:FUNCTION`. The function is confluent-kafka's `oauth_cb`: it takes the
    value of `sasl.oauthbearer.config`.
    """

    def __init__(self, name: str, config: str | None) -> None:
        self._function, self._config = _load(name), config
        self._lock = threading.Lock()
        self._token: Token = ()
        self._reuse_until = 0.0
        self.secrets: list[str] = []  # The last two tokens, one of which a client may still be using.

    def current(self) -> Token:
        """Returns a token with time left on it. Blocks on the user's function; raises `RetriableError` if it fails."""
        with self._lock:
            now = time.time()
            if now >= self._reuse_until:
                self._token = self._fetch(now)
                self._reuse_until = now + (self._token[1] - now) * _REUSED_SHARE
                self.secrets = [*self.secrets[-1:], self._token[0]]
            return self._token

    def _fetch(self, now: float) -> Token:
        try:
            answer = self._function(self._config)
        except Exception as error:
            raise RetriableError(f"the token callback failed: {type(error).__name__}: {error}") from None
        match answer:
            case (str(token), int(expiry) | float(expiry), *rest) if token and len(rest) <= 2:
                if not now < expiry < now * 100:  # The upper bound catches an expiry in milliseconds.
                    raise RetriableError("the token callback must give a future expiry, in seconds since the epoch")
                return token, float(expiry), *rest
        raise RetriableError("the token callback must return (token, expiry in seconds since the epoch)")


def _load(name: str) -> Callable[[str | None], object]:
    where, _, attribute = name.rpartition(":")
    if not where:
        raise SettingsError("token-callback must be MODULE:FUNCTION or FILE.py:FUNCTION")
    try:
        function = runpy.run_path(where).get(attribute) if where.endswith(".py") else pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise SettingsError(f"token-callback: cannot load {name}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise SettingsError(f"token-callback: {where} has no function called {attribute}")
    return function  # type: ignore[no-any-return]
