"""Compiles the kernels into Numba's cache, so that no later start waits for them: python -m streamdedup.warmup"""

import typing

from streamdedup.engine.deduplicator import Deduplicator
from streamdedup.methods.settings import MatchSettings, MethodName
from streamdedup.model import Document

_TEXTS = ("青川地铁四号线今日开通", "青川地铁四号线今日开通（图）", "青川地铁四号线今日开通")


def main() -> None:
    for method in typing.get_args(MethodName):
        with Deduplicator(match=MatchSettings(method=method)) as dedup:
            for _ in range(2):
                dedup.check_many(Document(str(number), text) for number, text in enumerate(_TEXTS))


if __name__ == "__main__":
    main()
