"""Every bound on what the API's callers may cost."""

from dataclasses import dataclass

from streamdedup.web.server import PortLimits


@dataclass(frozen=True)
class ApiLimits(PortLimits):
    connections: int = 128
    idle_seconds: int = 10
    connection_seconds: float = 35  # Room for an idle wait, a body and an answer, one after another.
    cpu_share: float = 0.75
    body_bytes: int = 4 << 20
    bytes_in_hand: int = 32 << 20  # All the bodies that are being received or answered.
    text_bytes: int = 16 << 20  # A request's records, once decompressed.
    list_length: int = 100
    questions_in_hand: int = 100
    body_seconds: float = 10
    answer_seconds: float = 10
