"""Puts a method and an index together: the internal `Engine`, and the public `Deduplicator` over it."""
