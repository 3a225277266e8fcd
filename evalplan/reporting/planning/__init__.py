"""Text and JSON for the results of `evalplan.planning`."""

from evalplan.reporting.planning import cheap_judge as cheap_judge
from evalplan.reporting.planning import judges as judges
from evalplan.reporting.planning import options as options
from evalplan.reporting.planning import plan as plan
from evalplan.reporting.planning import power_table as power_table
