"""The part of deciding a batch that does not depend on the batches before it, and so can be done ahead."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.engine.analysis import Analysis
from streamdedup.engine.identifiers import identify
from streamdedup.errors import InputError
from streamdedup.index.buckets import StoredBuckets, distinct_keys
from streamdedup.index.clock import Arrival, Times
from streamdedup.index.index import Index
from streamdedup.index.records import pack_records
from streamdedup.kernels.fingerprints import NO_KEY
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.base import Method
from streamdedup.model import Document


class Prepared(NamedTuple):
    """A batch that is ready for `Engine.decide`.

    `keys` are all that a kept document is filed under, and `text_keys` are for memos. `stored` and `slots` are the
    buckets of those that are searched. Deciding fills in the times and stories of `records`, in place.
    """

    documents: Sequence[Document]
    ids: list[str]
    analysis: Analysis
    shown_fingerprints: list[str]
    times: Times
    records: Ragged
    keys: Array
    text_keys: Array
    new_stories: Array
    stored: StoredBuckets
    slots: Array
    id_hashes: Array
    address_hashes: Array
    has_id: Array  # False where the id was made from where the record lay.


def prepare(
    index: Index | None, method: Method, documents: Sequence[Document], analysis: Analysis, arrival: Arrival | None
) -> Prepared:
    """Any thread may call it. It blocks on RocksDB; with no `index`, it leaves the buckets to be read when deciding."""
    prints, plan = analysis.fingerprints, method.plan
    if prints.keys.shape != (len(documents), len(plan.key_rewards)):
        raise InputError("these fingerprints were made of other documents, or with other settings")
    ids, sources = [document.id for document in documents], [document.source for document in documents]
    identifiers = identify(documents, prints, method.text_hashes(prints), analysis.has_scope)
    keys = np.concatenate([prints.keys, identifiers.keys], axis=1)
    version_keys = identifiers.version_keys if plan.follows_ids else keys[:, :0]
    searched, slots = distinct_keys(np.concatenate([prints.keys, version_keys, identifiers.text_keys[:, None]], axis=1))
    return Prepared(
        documents=documents,
        ids=ids,
        analysis=analysis,
        shown_fingerprints=prints.in_hex(),
        times=Times.of([document.time for document in documents], arrival),
        records=pack_records(ids, sources, identifiers.id_hashes, prints.evidence),
        keys=keys,
        text_keys=identifiers.text_keys,
        new_stories=identifiers.new_stories,
        stored=index.read_buckets(searched) if index else StoredBuckets.unread(searched),
        slots=slots,
        id_hashes=identifiers.id_hashes,
        address_hashes=identifiers.address_hashes,
        has_id=identifiers.version_keys[:, 0] != NO_KEY,
    )
