"""Stored indexes hold format 2's fingerprints. A change that alters them, a word list's too, needs a new format."""

import hashlib

from streamdedup import Document, MatchSettings
from streamdedup.methods.catalogue import build_method


def test_fingerprints_are_those_that_format_2_stored(feed):
    documents = [Document(each["id"], each["text"], each["title"], scope=each["tenant"]) for each in feed]
    documents.append(Document("post", "RT @desk: $TARN up 3.10% in 长沙, 2 hours ago https://t.example/aB1 #ports"))
    stored = build_method(MatchSettings()).fingerprint(documents).split()
    assert hashlib.sha256(b"".join(stored)).hexdigest()[:16] == "f0687804fb350694"
