"""Benchmarks. Every time is a ratio to a peer measured in the same run."""
