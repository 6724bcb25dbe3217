"""Near-duplicate detection for news and crawler feeds."""
