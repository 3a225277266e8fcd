"""Text and JSON for the results of `evalplan.regression`."""

from evalplan.reporting.regression import backtest as backtest
from evalplan.reporting.regression import baseline as baseline
from evalplan.reporting.regression import candidates as candidates
from evalplan.reporting.regression import comparison as comparison
from evalplan.reporting.regression import designs as designs
from evalplan.reporting.regression import history as history
from evalplan.reporting.regression import verdict as verdict
