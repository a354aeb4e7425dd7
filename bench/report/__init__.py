"""Measures snugfit against its targets, and writes docs/benchmarks.md and docs/benchmarks.csv."""
