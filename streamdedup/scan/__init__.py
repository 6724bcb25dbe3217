"""The job with no broker: its pipeline, its outputs and its report."""
