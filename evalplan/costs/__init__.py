"""What a suite will cost, in dollars and in time."""
