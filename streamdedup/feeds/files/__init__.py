"""Files to batches of records. `reading` is the way in, and `catalogue` lists the formats."""
