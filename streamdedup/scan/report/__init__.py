"""The HTML pages that `scan --report` and `evaluate --report` write."""
