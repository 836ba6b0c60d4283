"""Measures mm: `python -m benchmarks --help`."""
