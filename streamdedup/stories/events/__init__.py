"""Finds the story that reports the same event in other words. It is imported only with `--stories events`."""
