"""Text, JSON and the page for a history's report."""

from evalplan.reporting.regression.history import report as report
