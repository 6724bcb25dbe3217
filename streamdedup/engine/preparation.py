"""The part of deciding a batch that does not depend on the batches before it, and so can be done ahead."""

from collections.abc import Sequence

from streamdedup.arrays.fingerprints import Fingerprints
from streamdedup.index import timeline
from streamdedup.index.buckets import distinct_keys
from streamdedup.index.index import Index
from streamdedup.index.records import pack_records
from streamdedup.model import Document


class Prepared:
    """A batch that is ready for `Deduplicator.decide`. It holds on to none of the documents' text."""

    def __init__(self, index: Index, documents: Sequence[Document], prints: Fingerprints) -> None:
        self.ids = [document.id for document in documents]
        self.times = timeline.as_array([document.time for document in documents])
        self.records = pack_records(self.ids, [document.source for document in documents], prints.evidence)
        self.prints, self.shown = prints, prints.in_hex()
        keys, self.slots = distinct_keys(prints.keys)
        self.filed = index.read_filed(keys)
