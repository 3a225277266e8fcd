"""The plan: statistics and costs put together into a recommendation."""
