"""Corrections, ordered with the feed through Kafka: from any process to the owner of the message's shard."""
