"""Pigeonhole tables for Hamming search (Manku, Jain and Das Sarma, 2007).

Cut into b > k blocks, two fingerprints within distance k agree on at least b - k blocks. So one table for each choice
of b - k blocks, keyed by those blocks' bits, finds every match. More blocks make more tables with fewer candidates.
"""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from streamdedup.errors import SettingsError
from streamdedup.kernels.jit import Array

MOST_TABLES = 256
MOST_CANDIDATES = 20_000
# One more table costs a RocksDB read and write, about as much as reading and rewriting this many postings.
_CANDIDATES_WORTH_A_TABLE = 60
_WORD_MASK = (1 << 64) - 1


@dataclass(frozen=True)
class TableLayout:
    """The tables that find every fingerprint of `bits` within `distance`, when it is cut into `blocks`."""

    bits: int
    distance: int
    blocks: int

    @property
    def tables(self) -> int:
        return math.comb(self.blocks, self.distance)

    def masks(self) -> Array:
        """Returns the bits that key each table, as 64-bit words, most significant first."""
        shifts = range(self.bits - 64, -1, -64)
        return np.array([[(mask >> shift) & _WORD_MASK for shift in shifts] for mask in self._masks()], np.uint64)

    def candidates(self, documents: int) -> float:
        """Returns how many postings a query meets, if fingerprints are evenly spread."""
        return sum(documents / (1 << mask.bit_count()) for mask in self._masks())

    def _masks(self) -> list[int]:
        edges = [self.bits * block // self.blocks for block in range(self.blocks + 1)]
        blocks = [(1 << end) - (1 << start) for start, end in itertools.pairwise(edges)]
        return [sum(chosen) for chosen in itertools.combinations(blocks, self.blocks - self.distance)]


def choose_layout(bits: int, distance: int, documents: int, blocks: int | None = None) -> TableLayout:
    """Returns the cheapest layout for `documents`, or the one with `blocks`. Raises SettingsError if it is too slow."""
    if blocks is not None and not distance < blocks <= bits:
        raise SettingsError(f"blocks must be more than the distance ({distance}) and at most {bits}")
    wanted = range(distance + 1, bits + 1) if blocks is None else [blocks]
    layouts = [TableLayout(bits, distance, count) for count in wanted]
    layouts = [layout for layout in layouts if layout.tables <= MOST_TABLES]
    if not layouts:
        raise SettingsError(f"{blocks} blocks at distance {distance} need over {MOST_TABLES} tables; use fewer blocks")
    usable = [layout for layout in layouts if layout.candidates(documents) <= MOST_CANDIDATES]
    if not usable:
        fewest = min(layout.candidates(documents) for layout in layouts)
        raise SettingsError(
            f"distance {distance} of {bits} bits would check {fewest:,.0f} candidates for each message among "
            f"{documents:,} documents; lower --distance or --expected-documents, or use --method hybrid"
        )
    return min(usable, key=lambda layout: layout.tables * _CANDIDATES_WORTH_A_TABLE + layout.candidates(documents))
