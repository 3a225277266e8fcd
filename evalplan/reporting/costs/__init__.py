"""Text and JSON for the results of `evalplan.costs`."""

from evalplan.reporting.costs import forecast as forecast
from evalplan.reporting.costs import spend as spend
