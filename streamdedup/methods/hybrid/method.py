"""The hybrid method, put together. It stores each text, and judges a pair from the two texts and the feed's history.

A message is signed by signature.py. A pair is cut into tokens (tokens.py) and compared (comparison.py), which
lists what differs. signals.py sums that up, judge.py rules on it, and explanation.py says why.
"""

import functools
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from streamdedup.compat import decode_evidence
from streamdedup.kernels.fingerprints import COPY, DIFFERENT, UPDATE, Fingerprints, SearchPlan, Trait
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Spans
from streamdedup.methods.base import Filled, Judgements, Method, Pairs, slices_of
from streamdedup.methods.hybrid import evidence, judge, keys, signature
from streamdedup.methods.hybrid.alignment import share_little
from streamdedup.methods.hybrid.boilerplate import OTHER_OUTLET, SAME_OUTLET, UNKNOWN_OUTLET
from streamdedup.methods.hybrid.closing_tags import have_telling_tags
from streamdedup.methods.hybrid.codes import compare_codes
from streamdedup.methods.hybrid.comparison import PAIR, compare
from streamdedup.methods.hybrid.explanation import FINDINGS, Compared, changes_in, details_of, reasons_for
from streamdedup.methods.hybrid.forest import Model
from streamdedup.methods.hybrid.glossary import shipped_glossary
from streamdedup.methods.hybrid.history import Feed
from streamdedup.methods.hybrid.judge import Cause
from streamdedup.methods.hybrid.signals import UNKNOWN, Circumstances, measure
from streamdedup.methods.hybrid.tokens import tokenize
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.text.marking import mark_texts
from streamdedup.text.noise import IS_BARE, IS_CUT
from streamdedup.text.urls import canonical_url, is_url

LONGEST_TEXT = 1_000_000  # Bytes. A longer text is a duplicate only of an identical one.
_FAR_BITS = 14
_LEAST_BYTES_TO_SHARE = 1 << 16
_SAME_DAY = 20 * 3_600_000
_PADDING = "    "  # The texts are compared in one array, and a look past the end of one must not reach the next.
_LONGEST_STATUS_BYTES = 1500
_shipped_model = functools.cache(Model.shipped)


class Hybrid(Method):
    """`model` is the shipped one. Only a fit that scores itself puts another in its place."""

    text_at = evidence.TEXT_AT

    def __init__(self, settings: MatchSettings) -> None:
        self.model = _shipped_model()
        self.least_score = settings.least_score
        self.identity = {"method": "hybrid"}
        # Unrelated sketches are 32 ± 4 bits apart, so a min-hash shared by chance seldom earns a judgement. A teaser's
        # sketch is as far from its article's, so a title or a lead must earn one alone.
        rewards = np.full(keys.KEY_COUNT, 5, np.int64)
        rewards[keys.FIGURES_KEY] = 8
        rewards[[keys.TITLE_KEY, keys.LEAD_KEY]] = 20
        rewards[keys.WHOLE_KEY] = 1000
        self.plan = SearchPlan(1, rewards, max_cost=22, sure_cost=-500, shortlist=3, bucket_size=16, follows_ids=True)

    def _texts(self, documents: Sequence[Document]) -> list[str]:
        """The texts are stored as they came, and the ignored patterns are taken out as they are signed or judged."""
        return [text for document in documents for text in (document.title, document.text)]

    def _fill(self, documents: Sequence[Document], texts: list[str], sketches: Array, keys: Array) -> Filled:
        heads = np.zeros(len(documents), evidence.HEAD)
        heads["outlet"] = [_hash_outlet(each.outlet) for each in documents]
        if rows := [row for row, each in enumerate(documents) if each.key or each.url or "://" in each.id]:
            heads["is_keyed"][rows] = [bool(documents[row].key) for row in rows]
            addresses = [_address_of(documents[row]) for row in rows]
            heads["thing"][rows] = [
                _hash(documents[row].key or each) for row, each in zip(rows, addresses, strict=True)
            ]
            hosts = [_hash_outlet(address.partition("/")[0]) for address in addresses]
            heads["outlet"][rows] = np.where(heads["outlet"][rows], heads["outlet"][rows], hosts)
        heads["text"], observations = signature.sign(texts, sketches, keys, heads["thing"] != 0, self.clean)
        return Filled(evidence.pack(heads, texts), observations)

    def judge(self, pairs: Pairs) -> Judgements:
        new, old = evidence.heads_of(pairs.later.evidence), evidence.heads_of(pairs.earlier.evidence)
        sizes = np.maximum(*(side.evidence.ends - side.evidence.starts for side in (pairs.later, pairs.earlier)))
        is_version = pairs.same_id | ((new["thing"] != 0) & (new["thing"] == old["thing"]))
        have_texts = (new["form"] != 0) & (old["form"] != 0)
        is_same = have_texts & (new["text"] == old["text"])

        findings, scores = np.zeros(len(new), FINDINGS), is_same.astype(np.float64)
        findings["compared"], findings["known"] = None, scores
        findings["cause"] = np.where(is_same, Cause.SAME, Cause.TOO_LONG)
        findings["relation"] = np.where(is_same, COPY, np.where(is_version, UPDATE, DIFFERENT))
        for row in np.flatnonzero(~have_texts).tolist():
            _judge_by_codes(pairs, row, bool(is_version[row]), findings, scores)
        is_open = have_texts & ~is_same & (sizes <= LONGEST_TEXT)
        # Near sketches mean shared words, even if another case or script has changed every byte.
        is_far = np.bitwise_count(pairs.later.sketches[:, 0] ^ pairs.earlier.sketches[:, 0]) >= _FAR_BITS
        far = np.flatnonzero(is_open & is_far & ~is_version)
        hopeless = far[share_little(pairs.later.evidence.where(far), pairs.earlier.evidence.where(far))]
        findings["cause"][hopeless], is_open[hopeless] = Cause.LITTLE_SHARED, False

        def judge_slice(rows: Array) -> None:
            some = pairs.where(rows)
            findings[rows], scores[rows] = self._rule(self.compare(some, is_version[rows]), some, new[rows], old[rows])

        _for_each_slice(judge_slice, np.flatnonzero(is_open), sizes)

        is_copy, is_version = findings["relation"] == COPY, is_version & (findings["relation"] != DIFFERENT)
        may_be_status = (_compare_outlets(new, old) != OTHER_OUTLET) & (sizes <= _LONGEST_STATUS_BYTES)
        for trait, holds in {
            Trait.SAME_TEXT: findings["cause"] == Cause.SAME,
            Trait.VERSION: is_version,
            Trait.TAUGHT: findings["is_taught"],
            Trait.UNCHANGED: is_version & (findings["cause"] == Cause.SAME),
            Trait.MAY_RETURN: is_copy & (is_version | may_be_status),
            Trait.OTHER_STATE: is_version & ~is_copy,
        }.items():
            findings["traits"] |= holds * np.uint8(trait)
        return Judgements(findings["relation"].astype(np.int64), findings["known"], scores, findings)

    def compare(self, pairs: Pairs, is_version: Array | bool) -> Compared:
        """Aligns pairs of documents that hold their texts, and measures their signals."""
        rows = np.zeros(len(pairs.same_id), PAIR)
        heads = evidence.heads_of(pairs.later.evidence), evidence.heads_of(pairs.earlier.evidence)
        rows["outlets"], rows["is_version"] = _compare_outlets(*heads), is_version
        new_texts, rows["new_row"] = _distinct_texts(pairs.later.evidence)
        old_texts, old_rows = _distinct_texts(pairs.earlier.evidence)
        texts, rows["old_row"] = new_texts + old_texts, old_rows + len(new_texts) // 2
        padded = [text + _PADDING for text in texts]
        marked = mark_texts(padded)
        if rewritten := signature.rewrite(texts, marked, self.clean):
            for row, document in rewritten.items():
                padded[2 * row : 2 * row + 2] = [text + _PADDING for text in document]
            marked = mark_texts(padded)

        # A feed that is stamped on the hour says nothing of the minute at which a message was sent.
        apart = np.abs(pairs.later.times - pairs.earlier.times)
        minutes = np.array([pairs.later.times, pairs.earlier.times]) // 60_000 % 30
        rows["new_minute"], rows["old_minute"] = np.where((apart < _SAME_DAY) & minutes.any(axis=0), minutes, -1)
        tokens = tokenize(marked, with_slots=bool(rows["is_version"].any()))
        comparison = compare(
            marked.folded.values, tokens, shipped_glossary(), rows, pairs.feed or Feed.unknown(len(rows))
        )

        main_parts = np.arange(0, len(texts), 2) + (np.diff(marked.units.starts)[1::2] > 0)
        new, old = main_parts[rows["new_row"]], main_parts[rows["old_row"]]
        have_links = (marked.links[new] != 0) & (marked.links[old] != 0)
        circumstances = Circumstances(
            seconds_apart=apart / 1000,
            same_link=np.where(have_links, marked.links[new] == marked.links[old], UNKNOWN),
            are_bare=marked.flags[new] & marked.flags[old] & IS_BARE != 0,
            is_cut=marked.flags[new] & IS_CUT != 0,
            is_keyed=heads[0]["is_keyed"],
            has_telling_tag=have_telling_tags(padded, new, old),
        )
        signals, telling = measure(comparison, circumstances)
        return Compared(padded, marked.folded.starts.tolist(), *comparison, telling, signals)

    def _rule(self, compared: Compared, pairs: Pairs, new: Array, old: Array) -> tuple[Array, Array]:
        """Returns the findings and the score of each pair. `new` and `old` are the heads of their evidence."""
        signals = compared.signals
        opinion = judge.form_opinion(signals, self.model)
        scores = opinion.scores
        if pairs.teaching and pairs.feed:
            scores = pairs.teaching.scores(opinion, pairs.feed.views, new["text"], old["text"])
        is_copy = scores >= self.least_score
        relations = judge.relations_of(signals, opinion, is_copy, self.model)

        findings = np.zeros(len(scores), FINDINGS)
        findings["cause"], findings["relation"], findings["known"] = opinion.causes, relations, signals["similarity"]
        findings["is_taught"] = is_copy != (opinion.scores >= self.least_score)
        findings["row"] = np.arange(len(scores))
        findings["compared"].fill(compared)
        is_unchanged = (opinion.causes == Cause.UNCHANGED) & (signals["changes"] == 0)
        findings["traits"] = (
            is_unchanged * Trait.UNCHANGED | judge.changes_state(signals, relations) * Trait.OTHER_STATE
        )
        return findings, scores

    def text_of(self, stored: bytes) -> tuple[str, str] | None:
        return evidence.text_in(stored)

    def text_hashes(self, prints: Fingerprints) -> Array:
        stored = prints.evidence.spans()
        hashes: Array = evidence.heads_of(stored)["text"].copy()
        for row in np.flatnonzero(hashes == 0).tolist():
            hashes[row] = decode_evidence(stored.row(row)).text_hash
        return hashes

    def traits(self, findings: Array) -> Array:
        return findings["traits"]

    def reasons(self, findings: Array) -> list[str]:
        return reasons_for(findings)

    def changes(self, findings: Array) -> list[dict[str, list[str]] | None]:
        return changes_in(findings)

    def details(self, findings: Array) -> dict[str, str]:
        return details_of(findings)


def _compare_outlets(new: Array, old: Array) -> Array:
    """A message that names its outlet and one that names none have not come the same way."""
    return np.where(new["outlet"] != old["outlet"], OTHER_OUTLET, np.where(new["outlet"], SAME_OUTLET, UNKNOWN_OUTLET))


def _judge_by_codes(pairs: Pairs, row: int, is_version: bool, findings: Array, scores: Array) -> None:
    is_same, is_copy, known = compare_codes(pairs.later.evidence.row(row), pairs.earlier.evidence.row(row))
    is_late = abs(pairs.later.times[row] - pairs.earlier.times[row]) > judge.SOON_HOURS * 3_600_000
    is_copy = is_same or (is_copy and not is_version and not is_late)
    is_update = known >= (0.3 if is_version else 0.7)
    finding = findings[row]
    finding["cause"], finding["known"] = Cause.SAME if is_same else Cause.CODES, known
    finding["relation"], scores[row] = COPY if is_copy else UPDATE if is_update else DIFFERENT, is_copy


def _for_each_slice(work: Callable[[Array], None], rows: Array, sizes: Array) -> None:
    """Gives the rows to `work` in slices. Judging holds up the feed, so a large job is shared with a second thread."""

    def work_through(some: Array) -> None:
        for start, end in slices_of(np.cumsum(sizes[some])):
            work(some[start:end])

    if len(rows) < 2 or sizes[rows].sum() < _LEAST_BYTES_TO_SHARE:
        return work_through(rows)
    with ThreadPoolExecutor(1, "judge") as second_thread:
        other_half = second_thread.submit(work_through, rows[: len(rows) // 2])
        work_through(rows[len(rows) // 2 :])
        return other_half.result()


def _distinct_texts(stored: Spans) -> tuple[list[str], Array]:
    """Returns the titles and texts of the distinct documents, and which of them each span is."""
    _, firsts, places = np.unique(stored.starts, return_index=True, return_inverse=True)
    return evidence.texts_of(stored.where(firsts)), places


@functools.lru_cache(maxsize=1 << 14)
def _hash_outlet(outlet: str) -> int:
    return _hash(outlet.lower().removeprefix("www."))


def _address_of(document: Document) -> str:
    """Returns a document's canonical address, which begins with its host, or nothing."""
    address = document.url or document.id
    return canonical_url(address) if is_url(address) else ""


def _hash(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "surrogatepass"))
