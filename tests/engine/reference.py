"""The index and its clock in plain Python, a message at a time. Only fingerprints and judgements are the product's."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamdedup import Document
from streamdedup.kernels.fingerprints import COPY, UPDATE
from streamdedup.methods.base import Pairs, Side


class PlainClock:
    """Each document is stamped with the high mark, and expires once the low mark is a window past its stamp."""

    def __init__(self, window):
        self.window, self.small_step = window, min(window // 64, 3_600_000)
        self.high = self.low = self.first_live = self.untimed_from = 0
        self.recent, self.progress = defaultdict(list), defaultdict(int)
        self.stamps, self.held_until = [], defaultdict(int)

    def read(self, time, partition=None, waiting=()):
        """Returns whether the time is believed."""
        is_believed = time is not None
        if time is not None:
            lanes = list(dict.fromkeys([None, partition]))
            for lane in lanes:
                self.recent[lane] = [*self.recent[lane], (time, self.untimed_from)][-15:]
                believed = self._believed(sorted(each for each, _ in self.recent[lane]))
                if len(self.recent[lane]) > 1:
                    self.progress[lane] = max(self.progress[lane], max(believed))
                is_believed = time >= min(believed) - self.window // 2
            high = max(self.high, *(self.progress[lane] for lane in lanes))
            for early, place in (entry for lane in lanes for entry in self.recent[lane]):
                if min(early, high) > self.high + self.small_step and self.first_live <= place < len(self.stamps):
                    self.held_until[place] = max(self.held_until[place], min(early, high))
            self.high, self.untimed_from = high, len(self.stamps) + 1
        self.low = max(self.low, min([self.high, *(self.progress[lane] for lane in waiting)]))
        while self.first_live < len(self.stamps):
            if max(self.stamps[self.first_live], self.held_until[self.first_live]) > self.low - self.window:
                break
            self.first_live += 1
        self.stamps.append(self.high)
        return is_believed

    def _believed(self, times):
        gaps = [later - earlier for earlier, later in pairwise(times)]
        step = self.small_step + 4 * (statistics.median_low(gaps) if len(gaps) > 1 else 0)
        runs = [[times[0]]]
        for time, gap in zip(times[1:], gaps, strict=True):
            if gap > step:
                runs.append([])
            runs[-1].append(time)
        return next(run for run in runs if statistics.median_low(times) in run)


@dataclass
class Entry:
    place: int
    document: Document
    side: Side
    keys: list
    time: int | None
    text: tuple | None


class PlainIndex:
    def __init__(self, method, window):
        self.method, self.plan, self.window = method, method.plan, window
        self.clock, self.kept = PlainClock(window), []
        self.memos = {}  # From a scope and a text: its original, and whether it was withheld under the original's id.

    def check(self, document):
        """Returns the sources of the message's original and of the message that it updates; either may be None."""
        prints = self.method.fingerprint([document])
        time = document.time if self.clock.read(document.time) else None
        side = Side(prints.sketches, prints.evidence.spans())
        text_hash = int(self.method.text_hashes(prints)[0])
        text = (document.scope, text_hash) if text_hash else None
        new = Entry(len(self.clock.stamps) - 1, document, side, prints.keys[0].tolist(), time, text)
        live = [old for old in self.kept if old.place >= self.clock.first_live]
        relation, old, is_by_memo = self._best(new, live)
        if relation != COPY:
            self.kept.append(new)
        if relation != COPY or old.text == new.text:
            self.memos.pop(new.text, None)
        elif not is_by_memo:
            self.memos[new.text] = old, _same_id(old, new)
        return tuple(old.document.source if relation == wanted else None for wanted in (COPY, UPDATE))

    def _best(self, new, live):
        versions = [old for old in live if self.plan.follows_ids and _same_id(old, new)]
        latest = self._judge(new, versions[-1]) if versions else None
        if latest and latest[0] == COPY:
            return COPY, versions[-1], False
        is_update = bool(latest) and latest[0] == UPDATE

        def is_superseded(old):
            return (latest and _same_id(old, new)) or (is_update and old.place < versions[-1].place)

        original, was_under_its_id = self.memos.get(new.text, (None, False))
        if original and original.place >= self.clock.first_live:
            is_latest_version = versions and original is versions[-1]
            if was_under_its_id if is_latest_version else not is_superseded(original):
                return COPY, original, True
        judged = []
        for cost, old in self._ranked(new, live):
            if len(judged) < self.plan.shortlist and not is_superseded(old) and (judgement := self._judge(new, old)):
                judged.append((judgement, old))
                if judgement[0] == COPY and cost <= self.plan.sure_cost:
                    break
        if is_update:
            judged = [(judgement, old) for judgement, old in judged if judgement[0] == COPY]
        if latest:
            judged.insert(0, (latest, versions[-1]))
        (relation, _), old = max(judged, key=lambda pair: pair[0], default=((None, 0), None))
        return relation, old, False

    def _ranked(self, new, live):
        costs = {}
        for key, reward in zip(new.keys, self.plan.key_rewards.tolist(), strict=True):
            bucket = [old for old in live if key and key in old.keys][-self.plan.bucket_size :]
            for old in bucket:
                costs.setdefault(old.place, int(np.bitwise_count(old.side.sketches ^ new.side.sketches).sum()))
                costs[old.place] -= reward if len(bucket) < self.plan.bucket_size else 0
        ranked = [(costs[old.place], old) for old in live if costs.get(old.place, math.inf) <= self.plan.max_cost]
        return sorted(ranked, key=lambda pair: pair[0])

    def _judge(self, new, old):
        """Returns the relation and the merit, or None for a pair that is too far apart in time."""
        apart = math.nan if None in (new.time, old.time) else abs(new.time - old.time)
        judged = self.method.judge(Pairs(new.side, old.side, np.array([_same_id(old, new)]), np.array([apart / 1000])))
        is_copy = judged.relations[0] == COPY
        if apart >= self.window and not (is_copy and (new.side.sketches == old.side.sketches).all()):
            return None
        return judged.relations[0], (judged.scores if is_copy else judged.similarities)[0]


def _same_id(old, new):
    return (old.document.id, old.document.scope) == (new.document.id, new.document.scope)
