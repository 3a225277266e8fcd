"""Figures. Each takes an optional Axes and returns it."""
