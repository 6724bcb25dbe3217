"""Fits the weights in streamdedup/stories/events/profiles.py, and scores each feed with weights fitted on the others.

    python -m training.fit_events --feeds FOLDER... --labels FOLDER... training/event_pairs

A feed is NAME.jsonl.gz, in arrival order, with `id`, `title`, `text`, and perhaps `date` and `site`. Its labels are
NAME.tsv, with the columns `id` and `story`, or `a`, `b` and `same`. Those in event_pairs are model-labelled from
titles. It needs scikit-learn.
"""

import argparse
import collections
import csv
import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import numba
import numpy as np
from scipy.sparse import csr_matrix
from sklearn.linear_model import LogisticRegression

from streamdedup import Deduplicator, Document, IndexSettings
from streamdedup.index.clock import COUNT_BITS
from streamdedup.stories.events import search
from streamdedup.stories.events.history import new_history, with_room
from streamdedup.stories.events.matcher import batch_of
from streamdedup.stories.events.profiles import LOOKUP_SLOTS, WEIGHTS, index_terms, measure
from streamdedup.stories.events.terms import HASH_SHIFT
from streamdedup.stories.features import describe
from streamdedup.stories.links import Links
from streamdedup.stories.outlets import hash_text
from streamdedup.stories.settings import StorySettings

SETTINGS = StorySettings("events")
NEIGHBOURS = 6  # Where labels name stories, each message is paired with so many of its nearest.
REGULARISATION = 0.2
PAIRS_A_SET = 500  # Each label file weighs as much as this many pairs.
A_DAY = 86_400_000


class Feed:
    """A feed's unique messages, as the matcher sees them. `row_of` gives a duplicate its original's row."""

    def __init__(self, path):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            documents = [as_document(json.loads(line)) for line in lines]
        with Deduplicator(index=IndexSettings(window=None)) as dedup:
            verdicts = dedup.check_many(documents)
        unique = [
            (each, verdict) for each, verdict in zip(documents, verdicts, strict=True) if not verdict.is_duplicate
        ]
        self.row_of = {document.id: row for row, (document, _) in enumerate(unique)}
        self.row_of |= {each.id: self.row_of[each.duplicate_of] for each in verdicts if each.is_duplicate}

        documents, rows = [document for document, _ in unique], np.arange(len(unique))
        times = np.array([-1 if document.time is None else document.time for document in documents])
        clocks = np.maximum.accumulate(np.maximum(times, 0))
        updated = np.array([self.row_of.get(verdict.updates, -1) for _, verdict in unique])
        stories = np.array([hash_text(document.id) for document in documents], np.uint64)
        zeros = np.zeros(len(rows), np.int64)
        links = Links((clocks << COUNT_BITS) + rows, zeros, times, zeros == 0, stories, updated, zeros, zeros, None)
        self.batch = batch_of(rows, links, documents, describe(documents, SETTINGS), stories)
        self.traffic = rows - np.searchsorted(clocks, clocks - A_DAY)
        self.profiles = self.place(search.RULE)

    def place(self, rule):
        """Returns the profiles, with the stories that `rule` gives."""
        batch, horizon = self.batch._replace(profiles=self.batch.profiles.copy()), SETTINGS.event_horizon
        history = with_room(new_history(horizon), len(batch.links), len(batch.terms), horizon)
        search.place_rows(history, batch, horizon, False, rule, search.new_scratch(), np.zeros(len(batch.links), bool))
        return batch.profiles

    def nearest_pairs(self):
        """Returns rows, and for each one of its nearest earlier rows."""
        terms, weights = self.profiles["terms"] >> HASH_SHIFT, self.profiles["weights"].astype(float)
        columns = np.unique(terms, return_inverse=True)[1].ravel()
        vectors = csr_matrix((weights.ravel(), columns, np.arange(len(terms) + 1) * terms.shape[1]))
        cosines = np.tril((vectors @ vectors.T).toarray(), -1)
        later = np.repeat(np.arange(len(terms)), NEIGHBOURS)
        earlier = np.argsort(-cosines)[:, :NEIGHBOURS].ravel()
        return later[cosines[later, earlier] > 0], earlier[cosines[later, earlier] > 0]


class LabelledSet:
    def __init__(self, path, feed):
        self.path, self.feed = path, feed
        with path.open(encoding="utf-8") as lines:
            self.labels = list(csv.DictReader(lines, delimiter="\t"))
        if "story" in self.labels[0]:
            story = {feed.row_of[label["id"]]: label["story"] for label in self.labels}
            later, earlier = feed.nearest_pairs()
            same = np.array([story[a] == story[b] for a, b in zip(later, earlier, strict=True)])
        else:
            pairs = np.array([(feed.row_of[label["a"]], feed.row_of[label["b"]]) for label in self.labels])
            later, earlier = pairs.max(axis=1), pairs.min(axis=1)
            same = np.array([label["same"] == "1" for label in self.labels])
        sizes = feed.profiles["all_terms"]
        usable = (later != earlier) & (sizes[later] > 0) & (sizes[earlier] > 0)
        self.same = same[usable]
        self.signals = measure_pairs(feed.profiles, later[usable], earlier[usable], feed.traffic, len(WEIGHTS))

    def score(self, rule):
        """Returns precision, recall and F1: B-cubed where the labels name stories, and otherwise over the pairs."""
        stories = self.feed.place(rule)["story"].tolist()
        story = {id: stories[row] for id, row in self.feed.row_of.items()}
        if "story" in self.labels[0]:
            both = [(story[label["id"]], label["story"]) for label in self.labels]
            common = collections.Counter(both)
            found, true = (collections.Counter(side) for side in zip(*both, strict=True))
            precision = np.mean([common[pair] / found[pair[0]] for pair in both])
            recall = np.mean([common[pair] / true[pair[1]] for pair in both])
        else:
            joined = np.array([story[label["a"]] == story[label["b"]] for label in self.labels])
            same = np.array([label["same"] == "1" for label in self.labels])
            precision, recall = same[joined].mean(), joined[same].mean()
        return precision, recall, 2 * precision * recall / (precision + recall)


def as_document(record):
    time = None
    if record.get("date"):
        date = datetime.fromisoformat(record["date"])
        time = int(1000 * date.replace(tzinfo=date.tzinfo or UTC).timestamp())
    return Document(
        record["id"], record.get("text") or "", record.get("title") or "", time, outlet=record.get("site") or ""
    )


@numba.njit
def measure_pairs(profiles, later, earlier, traffic, width):
    signals, lookup = np.empty((len(later), width)), np.empty(LOOKUP_SLOTS, np.int8)
    for pair in range(len(later)):
        index_terms(profiles[later[pair]], lookup)
        measure(profiles[later[pair]], lookup, profiles[earlier[pair]], traffic[later[pair]], signals[pair])
    return signals


def fit(sets):
    """Returns the rule with weights fitted on `sets`. The first signal is the constant 1."""
    signals = np.concatenate([each.signals[:, 1:] for each in sets])
    same = np.concatenate([each.same for each in sets])
    shares = np.concatenate([np.full(len(each.same), PAIRS_A_SET / len(each.same)) for each in sets])
    mean, spread = signals.mean(axis=0), signals.std(axis=0)
    model = LogisticRegression(C=REGULARISATION).fit((signals - mean) / spread, same, sample_weight=shares)
    weights = model.coef_[0] / spread
    return search.RULE._replace(weights=np.array([model.intercept_[0] - weights @ mean, *weights]).round(2))


def load(feed_folders, label_folders):
    feed_paths = {
        path.name.removesuffix(".jsonl.gz"): path for each in feed_folders for path in each.glob("*.jsonl.gz")
    }
    label_paths = [path for folder in label_folders for path in sorted(folder.glob("*.tsv"))]
    feeds = {name: Feed(feed_paths[name]) for name in {path.stem for path in label_paths}}
    return [LabelledSet(path, feeds[path.stem]) for path in label_paths]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--feeds", type=Path, nargs="+", required=True)
    parser.add_argument("--labels", type=Path, nargs="+", required=True)
    options = parser.parse_args()
    sets = load(options.feeds, options.labels)
    for each in sets:
        precision, recall, f1 = each.score(fit([other for other in sets if other.feed is not each.feed]))
        print(
            f"{each.path.parent.name}/{each.path.stem:18} precision {precision:.1%}  recall {recall:.1%}  F1 {f1:.1%}"
        )
    print("WEIGHTS =", json.dumps(dict(zip(WEIGHTS, fit(sets).weights.tolist(), strict=True)), indent=4))


if __name__ == "__main__":
    main()
