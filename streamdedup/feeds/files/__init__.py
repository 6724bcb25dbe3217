"""Cuts files into records, with a module for each format."""
