"""The operator's tools, a module each."""
