"""Benchmarks: see docs/testing.md."""
