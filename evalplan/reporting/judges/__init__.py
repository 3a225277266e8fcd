"""Text and JSON for the results of `evalplan.judges`. Importing a module registers its types."""

from evalplan.reporting.judges import agreement, calibration, drift, labelling, staleness

__all__ = ["agreement", "calibration", "drift", "labelling", "staleness"]
