"""Finds the title and the article in a web page."""
