"""Benchmarks. Each module runs alone; `python -m benchmarks` runs streamdedup beside its peers."""
