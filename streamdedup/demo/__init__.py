"""The demo: a made-up feed, and the real service on an embedded broker."""
