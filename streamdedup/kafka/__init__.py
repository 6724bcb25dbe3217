"""The service: the loop, the transaction, changelog and restore, ownership, topics. Start reading at owner.py."""
