"""A shard's state in Kafka, and its replica on disk."""
