"""A module for each file format, and what some of them share."""
