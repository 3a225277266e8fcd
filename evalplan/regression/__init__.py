"""Regression testing: the baseline, subsets, comparison, the gate and the backtest."""
