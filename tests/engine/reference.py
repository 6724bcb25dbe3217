"""The index and its clock in plain Python, a message at a time. Only fingerprints and judgements are the product's."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from streamdedup import Document
from streamdedup.kernels.fingerprints import COPY, UPDATE, Trait
from streamdedup.methods.base import Pairs, Side, scope_salt
from streamdedup.methods.hybrid.history import VIEW, History, look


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
    delivered_as: str


@dataclass
class Pair:
    old: Entry
    relation: int
    merit: float
    traits: int
    apart: float
    is_by_memo: bool


class PlainIndex:
    def __init__(self, method, window):
        self.method, self.plan, self.window = method, method.plan, window
        self.clock, self.indexed = PlainClock(window), []
        self.history = History.empty(10_000, 1 << 20)
        self.memos = {}  # From a scope and a text: its original, and whether it was withheld under the original's id.

    def check(self, document):
        """Returns the sources of the message's original and of the message that it updates; either may be None."""
        prints = self.method.fingerprint([document])
        time = document.time if self.clock.read(document.time) else None
        side = Side(prints.sketches, prints.evidence.spans(), np.array([time], float))
        text_hash = int(self.method.text_hashes(prints)[0])
        text = (document.scope, text_hash) if text_hash else None
        new = Entry(len(self.clock.stamps) - 1, document, side, prints.keys[0].tolist(), time, text, document.source)
        self.feed = self._learn(new, prints)
        live = [old for old in self.indexed if old.place >= self.clock.first_live]
        own = next((old for old in reversed(live) if self.plan.follows_ids and _same_id(old, new)), None)
        best = self._best(new, own, live)

        if not best or best.relation != COPY:
            self.indexed.append(new)
        elif best.old is own and best.traits & Trait.UNCHANGED and not best.is_by_memo:
            is_due = self.clock.stamps[new.place] - self.clock.stamps[own.place] > self.window // 8
            self.indexed += [replace(new, delivered_as=own.delivered_as)] * is_due
        if not best or best.relation != COPY or best.traits & Trait.SAME_TEXT:
            self.memos.pop(new.text, None)
        elif text and not best.is_by_memo:
            self.memos[new.text] = best.old, bool(best.traits & Trait.VERSION)
        return tuple(best.old.delivered_as if best and best.relation == each else None for each in (COPY, UPDATE))

    def _learn(self, new, prints):
        if not len(prints.observations.values):
            return None
        view = np.zeros(1, VIEW)
        view["number"], view["first_live"], view["sketch"] = new.place, self.clock.first_live, prints.sketches[:, 0]
        view["day"], view["salt"] = (new.time or self.clock.high) // 86_400_000, scope_salt(new.document.scope)
        return look(self.history, view, prints.observations, adds=True)

    def _best(self, new, own, live):
        latest = own and self._judge(new, own)
        if latest and latest.relation == COPY:
            return latest
        updates_own = bool(latest and latest.traits & Trait.VERSION)

        original, was_under_its_id = self.memos.get(new.text, (None, False))
        copy = None
        if original and original.place >= self.clock.first_live and (original is not own or was_under_its_id):
            copy = self._judge(new, original, is_by_memo=True)

        # The shortlist, and then a few more that came after the copy, if it is one that a later state would undo.
        judged, is_settled, later_states = [copy] if copy else [], bool(copy), 0
        for cost, old in self._ranked(new, live):
            is_settled = is_settled or len(judged) >= self.plan.shortlist
            if is_settled and not (copy and copy.traits & Trait.MAY_RETURN and later_states < 6):
                break
            may_be_polled = updates_own and cost <= self.plan.sure_cost and latest.apart > 0
            is_superseded = updates_own and old.place < own.place and not may_be_polled
            if old is own or is_superseded or (is_settled and old.place <= copy.old.place):
                continue
            if pair := self._judge(new, old):
                judged.append(pair)
                later_states += is_settled
                if pair.relation == COPY and not is_settled and (not copy or pair.merit > copy.merit):
                    copy = pair
                is_settled = is_settled or bool(copy and cost <= self.plan.sure_cost)
        if not copy:
            pairs = [latest] if updates_own else [*filter(None, [latest]), *judged]
            return max(pairs, key=lambda pair: (pair.relation, pair.merit), default=None)

        states = [pair for pair in judged if pair.relation != COPY and pair.traits & Trait.OTHER_STATE]
        state = max(states + [latest] * updates_own, key=lambda pair: pair.old.place, default=None)
        if not state or state.old.place < copy.old.place or not (copy.traits & Trait.MAY_RETURN or state is latest):
            return copy
        if copy.apart == 0 and state.apart > 0:
            return copy
        return max([state, *(pair for pair in judged if pair.relation == COPY)], key=lambda pair: pair.old.place)

    def _ranked(self, new, live):
        costs = {}
        for key, reward in zip(new.keys, self.plan.key_rewards.tolist(), strict=True):
            bucket = [old for old in live if key and key in old.keys][-self.plan.bucket_size :]
            for old in bucket:
                costs.setdefault(old.place, int(np.bitwise_count(old.side.sketches ^ new.side.sketches).sum()))
                costs[old.place] -= reward if len(bucket) < self.plan.bucket_size else 0
        ranked = [(costs[old.place], old) for old in live if costs.get(old.place, math.inf) <= self.plan.max_cost]
        return sorted(ranked[::-1] if self.plan.follows_ids else ranked, key=lambda pair: pair[0])

    def _judge(self, new, old, is_by_memo=False):
        """Returns None for a pair that is too far apart in time."""
        apart = math.nan if None in (new.time, old.time) else abs(new.time - old.time)
        judged = self.method.judge(Pairs(new.side, old.side, np.array([_same_id(old, new)]), self.feed))
        is_copy = is_by_memo or judged.relations[0] == COPY
        is_timeless = is_by_memo or (is_copy and (new.side.sketches == old.side.sketches).all())
        if apart >= self.window and not is_timeless:
            return None
        merit, traits = (judged.scores if is_copy else judged.similarities)[0], self.method.traits(judged.findings)[0]
        return Pair(old, COPY if is_copy else judged.relations[0], merit, int(traits), apart, is_by_memo)


def _same_id(old, new):
    return (old.document.id, old.document.scope) == (new.document.id, new.document.scope)
