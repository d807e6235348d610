"""Benchmarks that were written for other tools, as gated tests."""
