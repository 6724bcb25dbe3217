"""Which story a message belongs to, and what is known of each story."""
