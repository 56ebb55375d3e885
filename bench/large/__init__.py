"""Benchmarks of large values and weights. Each row is a ratio within one run."""
