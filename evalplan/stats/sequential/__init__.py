"""The gate's stopping rule: its scenarios, looks and waves, and its calibration by simulation."""
