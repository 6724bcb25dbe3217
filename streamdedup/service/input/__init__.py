"""From the input topics to batches that are ready to decide."""
