"""Compiles the kernels into Numba's cache, so that no later start waits for them: python -m streamdedup.warmup

Given a method and a part, it compiles only that. The engine runs it so, to compile all the parts at once.
"""

import gc
import sys
import typing

import numpy as np

from streamdedup.engine.analysis import Analysis
from streamdedup.engine.engine import Engine
from streamdedup.kernels import kernel_cache
from streamdedup.kernels.compiler import remember_call_types
from streamdedup.kernels.fingerprints import Fingerprints
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.catalogue import build_method
from streamdedup.methods.hybrid import history
from streamdedup.methods.hybrid.alignment import share_little
from streamdedup.methods.hybrid.comparison import PAIR, compare
from streamdedup.methods.hybrid.forest import Model
from streamdedup.methods.hybrid.glossary import shipped_glossary
from streamdedup.methods.hybrid.tokens import TOKEN, Tokens, tokenize
from streamdedup.methods.settings import MatchSettings, MethodName
from streamdedup.model import Document
from streamdedup.stories.settings import StorySettings
from streamdedup.text.marking import mark_texts

_TEXTS = ("青川地铁四号线今日开通", "青川地铁四号线今日开通（图）", "青川地铁四号线今日开通")
_DOCUMENTS = [Document(str(number), text) for number, text in enumerate(_TEXTS)]


def compile_everything() -> None:
    for method in typing.get_args(MethodName):
        with Engine(match=MatchSettings(method=method), stories=StorySettings("events")) as engine:
            engine.analyzer.method.warm_up_judge()
            for _ in range(2):
                engine.apply(engine.decide(engine.prepare(_DOCUMENTS)).changes)


def compile_part(method: MethodName, part: str) -> None:
    """Each part is called with made-up input, so that it needs no kernel of another."""
    if part == "fingerprint":
        build_method(MatchSettings(method=method)).fingerprint(_DOCUMENTS)
        if method == "hybrid":
            tokenize(mark_texts(_TEXTS))
    elif part == "decide":
        with Engine(match=MatchSettings(method="url")) as engine:
            ones = np.ones((len(_DOCUMENTS), 1), np.uint64)
            analysis = Analysis.of(Fingerprints.of(ones, ones))
            engine.apply(engine.decide(engine.prepare(_DOCUMENTS, analysis)).changes)
        if method == "hybrid":
            nothing = Ragged.empty(1)
            empty = history.look(*history.Feed.unknown(1), nothing, adds=False).history
            history.truncate(empty, 0)
            history.extend(empty, *empty.since(0))
            Model.shipped().brief.log_odds(np.zeros((0, 1), np.float32))
            share_little(nothing.spans(np.arange(1)), nothing.spans(np.arange(1)))
    elif method == "hybrid":
        no_tokens = Tokens(np.empty(0, TOKEN), np.zeros(3, np.int64))
        compare(np.empty(0, np.uint32), no_tokens, shipped_glossary(), np.zeros(1, PAIR), history.Feed.unknown(1))


def main() -> None:
    gc.disable()  # The compiler makes millions of objects, and looking through them would take a tenth of its time.
    remember_call_types()
    if sys.argv[1:]:
        kernel_cache.COMPILER.work_alone()
        compile_part(typing.cast(MethodName, sys.argv[1]), sys.argv[2])
    else:
        compile_everything()
    gc.freeze()  # Or Python would still look through them as it exits.


if __name__ == "__main__":
    main()
