"""Partitions, and positions in them."""

Partition = tuple[str, int]  # A topic's name, and the partition's number.
Positions = dict[Partition, int]  # The next offset to read.

BY_KEY = -1  # In place of a partition's number, it has the producer choose one by the key.
