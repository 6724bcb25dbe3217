"""Kafka's clients, cluster, topics and transactions. Nothing here knows about deduplication."""
