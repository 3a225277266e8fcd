"""Execution of a harness command as the `run_cases` of a gate."""
