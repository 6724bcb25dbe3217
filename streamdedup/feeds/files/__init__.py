"""Files to batches of records. Start at `reading`; each format has a module of its own."""
