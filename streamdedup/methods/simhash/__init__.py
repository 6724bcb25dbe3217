"""Classic SimHash, searched with pigeonhole tables."""
