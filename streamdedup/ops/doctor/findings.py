"""One line of the doctor's report."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """The service would not work with a `problem`. A `warning` is a risk, or something that cannot be checked.

    An empty `subject` continues the finding before it.
    """

    level: Literal["ok", "warning", "problem"]
    subject: str
    detail: str
