"""Builders, writers and clients that the tests and benchmarks share."""
