"""Reads what earlier releases stored. Each function takes old data and returns today's, so no other part has to ask."""
