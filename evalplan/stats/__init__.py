"""The statistics of a push: power, baseline, subsets, comparison and the gate."""
