"""Decides what corrections do. Like a batch's decision, this reads the store and changes nothing.

A withheld message that is corrected is indexed, and opens a story of its own. A delivered one is taken out of the
index, and joins the story of its nearest message as a copy. Either way its entry in the log is changed in place.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace as with_fields
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple, replace

from streamdedup.decisions.corrections import Corrected, Correction, Lesson, Lessons, Side, lesson_key
from streamdedup.decisions.entries import Choice, Details, Entry
from streamdedup.decisions.log import DecisionLog, Found, entry_of
from streamdedup.decisions.pages import VERDICTS, Edit, text_key
from streamdedup.engine.analysis import Analyzer
from streamdedup.engine.decision import Decision
from streamdedup.engine.identifiers import hash_ids
from streamdedup.engine.learning import FeedMemory
from streamdedup.engine.preparation import Prepared, prepare
from streamdedup.engine.recording import unlogged_entry
from streamdedup.index.changes import Changes
from streamdedup.index.index import Index
from streamdedup.index.memos import NO_MEMO, memo_rows
from streamdedup.index.packing import pack
from streamdedup.index.records import Records, set_fields
from streamdedup.index.store import Writes
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.reasons import reason
from streamdedup.model import Document, Verdict
from streamdedup.stories.ledger import Ledger, Move, member
from streamdedup.stories.record import story_name

CORRECTED = reason("corrected")
# Of one shard, since every process holds them in memory.
MOST_LESSONS, MOST_LESSON_CHARACTERS = 20_000, 50_000_000


class _RefusedError(Exception):
    pass


class _Stored(NamedTuple):
    """What a message's record says of it."""

    id: str
    source: str
    time: int | None
    story: str
    version: int


class Corrector:
    """Makes one `Decision`, and is then done with. The store must not be written meanwhile, unless it is a dry run."""

    def __init__(
        self, analyzer: Analyzer, index: Index, log: DecisionLog, ledger: Ledger, lessons: Lessons, memory: FeedMemory
    ) -> None:
        self._analyzer, self._index, self._log, self._ledger, self._lessons = analyzer, index, log, ledger, lessons
        self._memory, self._last_number = memory, index.head.last_number
        self._last_order = lessons.all[-1].order if lessons.all else 0
        self._lesson_count, self._lesson_characters = len(lessons.all), sum(map(_characters_in, lessons.all))
        self._writes: Writes = {}
        self._edits: list[Edit] = []
        self._new_entries: list[Edit] = []
        self._moves: list[Move] = []
        self._indexed: list[tuple[int, Prepared]] = []
        self._withdrawn: list[int] = []
        self._memos: list[Array] = []

    def correct(self, corrections: Sequence[Correction], documents: Mapping[Correction, Document]) -> Decision:
        """Of several corrections to one message, only the last takes effect."""
        found = self._find(corrections)
        targets = [
            found[each].entry.serial if each in found else (each.id, each.scope, each.source) for each in corrections
        ]
        last_place = {target: place for place, target in enumerate(targets)}
        outcomes = {}
        for place in sorted(last_place.values()):
            correction = corrections[place]
            try:
                outcomes[place] = self._correct(correction, found.get(correction), documents.get(correction))
            except _RefusedError as error:
                entry = found[correction].entry if correction in found else None
                outcomes[place] = Corrected(correction, entry, problem=str(error))
        corrected = []
        for place, (correction, target) in enumerate(zip(corrections, targets, strict=True)):
            last = outcomes[last_place[target]]
            corrected.append(outcomes.get(place) or Corrected(correction, last.entry, problem=last.problem))

        records = self._ledger.move(self._moves, self._index.clock.first_live, self._writes)
        self._log.pages.rewrite(self._edits, self._writes)
        if self._new_entries:
            rows, titles, details = zip(*self._new_entries, strict=True)
            self._log.pages.append(np.concatenate(rows), titles, details, self._writes)
        return Decision([each.entry.verdict for each in corrected if each.entry], self._changes(), records, corrected)

    def _find(self, corrections: Sequence[Correction]) -> dict[Correction, Found]:
        """Looks all of them up in one pass over the log."""
        found: dict[Correction, Found] = {}
        missing: dict[tuple[str, str], set[Correction]] = {}
        for each in corrections:
            missing.setdefault((each.id, each.scope), set()).add(each)
        for candidate in self._log.with_ids({each.id for each in corrections}):
            entry = candidate.entry
            waiting = missing.get((entry.verdict.id, entry.scope), set())
            for each in [each for each in waiting if each.source in ("", entry.source)]:
                # An undo means the newest of these messages that has a correction, if any has.
                is_meant = bool(each.verdict or entry.correction or each.source)
                if is_meant or each not in found:
                    found[each] = candidate
                if is_meant:
                    waiting.remove(each)
            if not any(missing.values()):
                break
        return found

    def _correct(self, correction: Correction, found: Found | None, document: Document | None) -> Corrected:
        if correction.verdict is None and not (found and found.entry.correction):
            return self._undo_outside_log(correction, found)
        if found is None:
            return self._correct_outside_log(correction, document)
        entry, row = found
        if entry.verdict.verdict == "dead-letter":
            raise _RefusedError("it is a dead letter, which was never judged; `redrive` sends those again")
        if entry.correction == correction.verdict:
            return Corrected(correction, entry)
        edit = self._amended(entry, row, correction.verdict, document)
        self._edits.append(edit)
        return self._outcome(correction, entry, edit)

    def _undo_outside_log(self, correction: Correction, found: Found | None) -> Corrected:
        """Removes the lesson of a message that has left the window."""
        lesson = self._lesson_for(correction)
        if lesson:
            self._writes[lesson.key] = None
        # A newer message may have taken the id since, and it is not the one that the undo is about.
        is_about_found = found and not (lesson and lesson.later.source != found.entry.source)
        return Corrected(correction, found.entry if found and is_about_found else None, changed=bool(lesson))

    def _correct_outside_log(self, correction: Correction, document: Document | None) -> Corrected:
        """Given its `document`, a message can be released long after it was withheld, or with no log at the time."""
        lesson = self._lesson_for(correction)
        if lesson and lesson.verdict == correction.verdict:
            return Corrected(correction)
        if lesson or document is None or correction.verdict != "unique":
            raise _RefusedError("no message in the window has that id" + (" in that scope" if correction.scope else ""))
        edit = Edit(*unlogged_entry(document, self._last_number + 1))
        entry = entry_of(edit.row[0], edit.title, edit.details)
        self._new_entries.append(self._amended(entry, edit.row, "unique", document))
        return self._outcome(correction, entry, self._new_entries[-1])

    def _outcome(self, correction: Correction, before: Entry, edit: Edit) -> Corrected:
        was_delivered = before.judged.verdict == "unique" or bool(before.details.renumbered)
        entry = entry_of(edit.row[0], edit.title, edit.details)
        return Corrected(correction, entry, changed=True, deliver=not (was_delivered or entry.verdict.is_duplicate))

    def _amended(self, entry: Entry, row: Array, choice: Choice | None, document: Document | None) -> Edit:
        """Returns the entry with the verdict `choice`, or else the judge's, and notes all that follows from it."""
        details, judged, verdict = entry.details, entry.judged, entry.verdict
        if choice and not entry.correction:
            self._require_room()
        if document is None and (text := self._log.text_at(details.text)):
            labels = entry.time, entry.scope, entry.source, entry.outlet, entry.url
            document = Document(judged.id, text.text, text.title, *labels, key=details.key)

        if (choice or judged.verdict) != verdict.verdict:
            if verdict.is_duplicate:
                verdict, details = self._make_unique(entry, judged, document)
            else:
                verdict = self._make_copy(entry, judged, document)
            message = member(
                judged.id, entry.outlet, -1 if entry.time is None else entry.time, entry.source, details.length
            )
            title = document.title if document else ""
            self._moves.append(Move(message, entry.scope, title, entry.verdict, verdict, self._last_number))

        lesson = choice and self._lesson(entry, judged, choice, document)
        if lesson:
            signals = self._memory.signals_of(lesson, int(row["number"][0]), self._index.clock.first_live)
            lesson = replace(lesson, signals=signals)
            self._lesson_count += not entry.correction
            self._lesson_characters += 0 if entry.correction else _characters_in(lesson)
        self._writes[lesson_key(entry.scope, judged.id, entry.source)] = pack(lesson) if lesson else None
        row = row.copy()
        row["verdict"], row["version"] = VERDICTS.index(verdict.verdict), verdict.version or 0
        row["story"] = int(verdict.story or "0", 16)
        corrected = None if verdict == judged else list(astuple(verdict))
        return Edit(row, entry.title, replace(details, correction=choice, corrected=corrected))

    def _require_room(self) -> None:
        if self._lesson_count >= MOST_LESSONS or self._lesson_characters >= MOST_LESSON_CHARACTERS:
            raise _RefusedError(
                f"the limit of {MOST_LESSONS:,} corrections, or {MOST_LESSON_CHARACTERS:,} characters of their texts, "
                "is reached; export the oldest and undo them, which changes no verdict that has left the window"
            )

    def _make_unique(self, entry: Entry, judged: Verdict, document: Document | None) -> tuple[Verdict, Details]:
        if document is None:
            raise _RefusedError("its text is not stored: its original has left the window, or the method keeps no text")
        batch, number = self._prepare(document), self._next_number()
        verdict = judged
        if judged.is_duplicate:
            story = story_name(int(batch.new_stories[0]))
            fields = {"duplicate_of": None, "original_source": None, "fingerprint": batch.shown_fingerprints[0]}
            verdict = replace(judged, verdict="unique", reason=CORRECTED, story=story, version=1, **fields)
        heads = {"time": entry.time or 0, "is_timed": entry.time is not None, "version": verdict.version}
        heads["story"] = int(verdict.story or "0", 16)
        set_fields(batch.records, **{name: np.array([value]) for name, value in heads.items()})
        self._indexed.append((number, batch))
        self._leave_memo(batch, int(NO_MEMO))  # Its text no longer leads to the message that it was withheld for.
        return verdict, replace(entry.details, text=number, renumbered=(*entry.details.renumbered, number))

    def _make_copy(self, entry: Entry, judged: Verdict, document: Document | None) -> Verdict:
        details, verdict = entry.details, judged
        if not judged.is_duplicate:
            original = self._stored(details.nearest)
            if original is None:
                raise _RefusedError("nothing in the window comes close enough for it to be a copy of")
            place = {"story": original.story, "version": original.version, "original_source": original.source or None}
            fields = {"duplicate_of": original.id, "updates": None, "changes": None, "reason": CORRECTED, **place}
            verdict = replace(judged, verdict="duplicate", **fields)
        # Its record moves to the log, where it is no longer a candidate.
        self._next_number()
        self._withdrawn.append(details.text)
        if record := self._log.record_at(details.text):
            self._writes[text_key(details.text)] = record
        if document and details.nearest:
            self._leave_memo(self._prepare(document), details.nearest)
        return verdict

    def _lesson(self, entry: Entry, judged: Verdict, choice: Choice, document: Document | None) -> Lesson:
        self._last_order += 1
        title, text = (document.title, document.text) if document else ("", "")
        later, earlier = Side(judged.id, entry.source, title, text, entry.time, entry.outlet), None
        number = entry.details.nearest
        if (stored := self._stored(number)) and (its_text := self._log.text_at(number)):
            logged = self._log.at_number(number)
            earlier = Side(stored.id, stored.source, *its_text, stored.time, logged.outlet if logged else "")
        elif former := self._lessons.by_key.get(lesson_key(entry.scope, judged.id, entry.source)):
            earlier = former.earlier
        same_id = earlier is not None and len(set(hash_ids([later.id, earlier.id]).tolist())) == 1
        was: Choice = "duplicate" if judged.is_duplicate else "unique"
        return Lesson(entry.scope, choice, was, later, earlier, same_id, judged.score, order=self._last_order)

    def _lesson_for(self, correction: Correction) -> Lesson | None:
        for lesson in reversed(self._lessons.all):
            is_its_id = (lesson.later.id, lesson.scope) == (correction.id, correction.scope)
            if is_its_id and correction.source in ("", lesson.later.source):
                return lesson
        return None

    def _stored(self, number: int) -> _Stored | None:
        if not (packed := self._log.record_at(number)):
            return None
        record = Records.of(Ragged.of_bytes([packed]).spans())
        (id, source, time), head = record.describe(0), record.heads[0]
        return _Stored(id, source, None if time == -1 else time, story_name(int(head["story"])), int(head["version"]))

    def _prepare(self, document: Document) -> Prepared:
        return prepare(None, self._analyzer.method, [document], self._analyzer.analyze([document]), None)

    def _next_number(self) -> int:
        """A correction takes a number, and leaves the clock where it is: it says nothing of the feed's progress."""
        self._last_number += 1
        return self._last_number

    def _leave_memo(self, batch: Prepared, memo: int) -> None:
        numbers, memos = np.array([self._last_number], np.uint64), np.array([memo], np.uint64)
        self._memos.append(memo_rows(numbers, memos, batch.text_keys))

    def _changes(self) -> Changes:
        clock = self._index.clock
        changes = Changes.without_documents(clock.time, self._last_number, clock.encode())
        memos = np.concatenate([changes.memos, *self._memos])
        changes = with_fields(changes, forgotten=self._withdrawn, writes=self._writes, memos=memos)
        if not self._indexed:
            return changes
        numbers, batches = zip(*self._indexed, strict=True)
        return with_fields(
            changes,
            numbers=np.array(numbers, np.uint64),
            sketches=np.concatenate([batch.analysis.fingerprints.sketches for batch in batches]),
            keys=np.concatenate([batch.keys for batch in batches]),
            records=[batch.records.to_bytes()[0] for batch in batches],
        )


def _characters_in(lesson: Lesson) -> int:
    return sum(len(side.title) + len(side.text) for side in (lesson.later, lesson.earlier) if side)
