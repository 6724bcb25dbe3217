"""What an operator sees of a running service: metrics, health, logs and the status page."""
