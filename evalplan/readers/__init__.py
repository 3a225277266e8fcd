"""Readers of runs, labels and usage, from tables and from harness files."""
