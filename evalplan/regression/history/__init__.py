"""What changed in a history and when, the nightly check, and the health of the suite."""
