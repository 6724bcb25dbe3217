"""The running service. Start at `owner.py`, which follows a batch from `consume` to `commit`."""
