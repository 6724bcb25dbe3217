"""Fits the models that ship with the package. docs/matching.md and docs/stories.md say how to run it."""
