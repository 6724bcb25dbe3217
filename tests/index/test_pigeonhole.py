import random

import numpy as np
import pytest

from streamdedup import Document, MatchSettings, hamming_distance
from streamdedup.engine.analysis import Analysis
from streamdedup.engine.engine import Engine
from streamdedup.kernels.fingerprints import Fingerprints
from tests.support.made_up import in_random_batches


@pytest.mark.parametrize(
    ("bits", "distance", "blocks"), [(64, 0, None), (64, 3, 4), (64, 3, 5), (64, 3, 6), (64, 7, None), (128, 6, None)]
)
def test_the_index_finds_exactly_what_brute_force_finds(bits, distance, blocks):
    rng = random.Random(bits + distance)
    values = [0, 1, 2**bits - 1]  # Leading zeros must not lose a block.
    while len(values) < 1200:
        value = rng.choice(values) if rng.random() < 0.8 else rng.getrandbits(rng.choice([bits, 20]))
        values.append(value ^ sum(1 << bit for bit in rng.sample(range(bits), rng.randint(0, distance + 2))))

    kept, expected = [], []
    for number, value in enumerate(values):
        nearest = min(((hamming_distance(value, values[other]), other) for other in kept), default=(bits, 0))
        expected.append(str(nearest[1]) if nearest[0] <= distance else None)
        kept += [number] * (expected[-1] is None)

    found = []
    with Engine(match=MatchSettings("simhash", weights="equal", bits=bits, distance=distance, blocks=blocks)) as engine:
        for batch in in_random_batches(list(enumerate(values)), rng, 200):
            sketches = np.array([divmod(value, 2**64)[-bits // 64 :] for _, value in batch], np.uint64)
            prints = Fingerprints.of(sketches, engine.analyzer.method.keys_of(sketches))
            documents = [Document(str(number), "") for number, _ in batch]
            verdicts, changes, *_ = engine.decide(engine.prepare(documents, Analysis.of(prints)))
            engine.apply(changes)
            found += [verdict.duplicate_of for verdict in verdicts]
    assert found == expected
    assert 100 < len(kept) < 1100
