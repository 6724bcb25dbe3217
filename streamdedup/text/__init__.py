"""Fold text, cut it into units, words and sentences, and weigh words."""
