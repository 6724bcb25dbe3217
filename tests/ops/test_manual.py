"""The operations page says what the code does."""

import ast
import re

from streamdedup.monitor.metrics import DEAD_LETTER_CODES
from tests.support.process import ROOT


def first_column(heading):
    table = (ROOT / "docs/operations.md").read_text().split(f"| {heading} |")[1].split("\n\n")[0]
    return re.findall(r"^\| `(.+?)` \|", table, re.MULTILINE)


def test_every_dead_letter_code_is_described():
    assert sorted(first_column("code")) == sorted(DEAD_LETTER_CODES)


def test_every_message_to_look_up_is_one_that_the_code_has():
    nodes = [node for path in (ROOT / "streamdedup").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
    texts = "\n".join(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    quoted = first_column("the message says")
    assert quoted and [each for each in quoted if each not in texts] == []
