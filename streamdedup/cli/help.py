"""What `--help` shows besides the options: examples, and no Python types."""

from typing import Any

from typer.core import TyperCommand, TyperGroup

# A test parses each of these.
EXAMPLES = {
    "streamdedup": ["demo", "scan dump.jsonl --report report.html", "run -b localhost:9092 -i news --state state"],
    "demo": ["demo", "demo --serve"],
    "run": [
        "run -b localhost:9092 -i news --state state",
        "run -b localhost:9092 -i news --scope-field tenant --window 30d",
        "run --config streamdedup.toml",
    ],
    "scan": [
        "scan dump.jsonl.gz > verdicts.jsonl",
        "scan dump.csv --text-field story --unique-out clean.csv",
        "scan today.jsonl --state state --report report.html",
        "scan drafts.jsonl --state state --read-only",
        "scan dump.jsonl --stories events --stories-out stories.jsonl",
    ],
    "compare": ['compare "Dam reopens today" "Dam will not reopen today"', "compare first.html second.html --json"],
    "evaluate": [
        "evaluate pairs.csv --report mistakes.html",
        "evaluate pairs.xlsx --earlier-field wire --later-field ours --label-field ok",
    ],
    "doctor": ["doctor -b localhost:9092 -i news"],
    "seed": ["seed archive.jsonl -b localhost:9092"],
    "explain": ["explain story-17 -b localhost:9092 -i news"],
    "forget": ["forget story-17 -b localhost:9092", "forget story-17 --scope customer-7 --dry-run -b localhost:9092"],
    "release": ["release story-17 -b localhost:9092 -i news"],
    "redrive": ["redrive -b localhost:9092 -i news"],
    "idf": ["idf dump.jsonl > idf.txt"],
}


def examples_of(command: str) -> str:
    """Returns the text that ends a command's help."""
    return "\n".join(["Examples:", *(f"streamdedup {example}" for example in EXAMPLES[command])])


class PlainCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


class PlainGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


def _without_types(parameters: list[Any]) -> list[Any]:
    """Hides the parameters' types.

    Typer would print `<bool>` beside a switch and `<list[Path]>` beside an argument, and has no setting for it.
    """
    for parameter in parameters:
        if parameter.param_type_name == "argument" or parameter.is_flag:
            parameter.display_type_rich = lambda ctx: None
    return parameters
