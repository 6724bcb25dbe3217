"""Stored documents are found by their keys and sketches, so a change that alters those would lose them."""

import hashlib

from streamdedup import Document, MatchSettings
from streamdedup.methods.catalogue import build_method
from tests.release.conftest import feed_of


def test_keys_and_sketches_are_those_that_format_2_stored():
    documents = [Document(each["id"], each["text"], each["title"], scope=each["tenant"]) for each in feed_of(2)]
    documents.append(Document("post", "RT @desk: $TARN up 3.10% in 长沙, 2 hours ago https://t.example/aB1 #ports"))
    prints = build_method(MatchSettings()).fingerprint(documents)
    assert hashlib.sha256(prints.sketches.tobytes() + prints.keys.tobytes()).hexdigest()[:16] == "4fda060802aaa995"
