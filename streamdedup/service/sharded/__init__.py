"""What only a sharded app needs: the workers, the handoff topic, and a shard's end of it."""
