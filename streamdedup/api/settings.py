"""Settings of the API's port."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from streamdedup.errors import SettingsError
from streamdedup.settings import OptionSpec, setting
from streamdedup.web.addresses import is_loopback

_TOKEN = re.compile(r"[!-~]{16,512}")
_TOKEN_OPTION = OptionSpec(
    "The token itself. Give it as STREAMDEDUP_API_TOKEN, since other users can see a flag.", metavar="TOKEN"
)


@dataclass(frozen=True)
class ApiSettings:
    """Questions over HTTP"""

    api_port: int | None = setting(
        None, "Answer questions about the index on this port; 0 takes any free port.", shown_default="off"
    )
    api_host: str = setting(
        "127.0.0.1", "Where the API listens. Anywhere but loopback needs a token.", metavar="ADDRESS"
    )
    api_token_file: Path | None = setting(None, "A file that holds the token which callers must send.", metavar="FILE")
    api_token: str | None = field(default=None, repr=False, metadata={"option": _TOKEN_OPTION})

    def __post_init__(self) -> None:
        if self.api_port is None:
            return
        if not 0 <= self.api_port <= 65_535:
            raise SettingsError(f"--api-port must be from 0 to 65535, not {self.api_port}")
        if self.api_token is not None and self.api_token_file is not None:
            raise SettingsError("give --api-token-file or STREAMDEDUP_API_TOKEN, not both")
        if self.api_token is None and self.api_token_file is None and not is_loopback(self.api_host):
            raise SettingsError(
                f"--api-host {self.api_host} lets other machines ask, so it needs a token: "
                "give --api-token-file FILE, or set STREAMDEDUP_API_TOKEN"
            )

    def read_token(self) -> str | None:
        """Returns the token, or None if there is none or the API is off. Raises SettingsError if it is unusable."""
        if self.api_port is None:
            return None
        token = self.api_token
        if self.api_token_file is not None:
            try:
                token = self.api_token_file.read_text(encoding="utf-8-sig", errors="replace")
            except OSError as error:
                raise SettingsError(f"cannot read --api-token-file {self.api_token_file}: {error.strerror}") from None
        if token is None:
            return None
        if not _TOKEN.fullmatch(token.strip()):
            raise SettingsError(
                "the API's token must be 16 to 512 ASCII characters with no spaces; `openssl rand -hex 24` makes one"
            )
        return token.strip()
