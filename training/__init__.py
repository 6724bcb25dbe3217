"""Fits the hybrid method's judge. docs/matching.md says how to run it."""
