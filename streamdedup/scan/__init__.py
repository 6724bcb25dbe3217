"""The commands that need no broker: `scan` (start at `job.py`), `compare` and `evaluate`."""
