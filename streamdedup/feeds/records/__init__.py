"""Turns the bytes of one record into a document."""
