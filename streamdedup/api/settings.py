"""Settings of the API's port."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamdedup.errors import SettingsError
from streamdedup.settings import OptionSpec, setting
from streamdedup.web.addresses import is_loopback

_TOKEN = re.compile(r"[!-~]{16,512}")


def _secret(variable: str) -> Any:
    option = OptionSpec(f"The token itself. Give it as {variable}, since other users can see a flag.", metavar="TOKEN")
    return field(default=None, repr=False, metadata={"option": option})


@dataclass(frozen=True)
class ApiSettings:
    """The console and the API"""

    api_port: int | None = setting(
        None, "Serve the console and the API on this port; 0 takes any free port.", shown_default="off"
    )
    api_host: str = setting(
        "127.0.0.1", "Where the API listens. Anywhere but loopback needs a token.", metavar="ADDRESS"
    )
    api_token_file: Path | None = setting(None, "A file that holds the token which callers must send.", metavar="FILE")
    api_token: str | None = _secret("STREAMDEDUP_API_TOKEN")
    api_write_token_file: Path | None = setting(
        None, "A file that holds a second token, which allows corrections. Without one they are off.", metavar="FILE"
    )
    api_write_token: str | None = _secret("STREAMDEDUP_API_WRITE_TOKEN")

    def __post_init__(self) -> None:
        if self.api_port is None:
            return
        if not 0 <= self.api_port <= 65_535:
            raise SettingsError(f"--api-port must be from 0 to 65535, not {self.api_port}")
        if self.api_token is not None and self.api_token_file is not None:
            raise SettingsError("give --api-token-file or STREAMDEDUP_API_TOKEN, not both")
        if self.api_write_token is not None and self.api_write_token_file is not None:
            raise SettingsError("give --api-write-token-file or STREAMDEDUP_API_WRITE_TOKEN, not both")
        if self.api_token is None and self.api_token_file is None and not is_loopback(self.api_host):
            raise SettingsError(
                f"--api-host {self.api_host} lets other machines ask, so it needs a token: "
                "give --api-token-file FILE, or set STREAMDEDUP_API_TOKEN"
            )

    def read_token(self) -> str | None:
        """Returns the token, or None if there is none or the API is off. Raises SettingsError if it is unusable."""
        return self._read(self.api_token, self.api_token_file, "token")

    def read_write_token(self) -> str | None:
        """Does as `read_token` for the token that allows corrections."""
        token = self._read(self.api_write_token, self.api_write_token_file, "write token")
        if token is not None and token == self.read_token():
            raise SettingsError("the write token must differ from the API's token, or every reader could write")
        return token

    def _read(self, token: str | None, file: Path | None, name: str) -> str | None:
        if self.api_port is None:
            return None
        if file is not None:
            try:
                token = file.read_text(encoding="utf-8-sig", errors="replace")
            except OSError as error:
                raise SettingsError(
                    f"cannot read --api-{name.replace(' ', '-')}-file {file}: {error.strerror}"
                ) from None
        if token is None:
            return None
        if not _TOKEN.fullmatch(token.strip()):
            raise SettingsError(
                f"the API's {name} must be 16 to 512 ASCII characters with no spaces; `openssl rand -hex 24` makes one"
            )
        return token.strip()
