"""Plan, gate and account for model-judged eval suites.

Each name loads on first use, so that the command line and the recording pieces start without
pandas or scipy.
"""

lazy from evalplan.bundle import example_path
lazy from evalplan.config import Config, load_config
lazy from evalplan.costs.cost import Cost, cost
lazy from evalplan.costs.forecast import Forecast, forecast
lazy from evalplan.errors import HarnessError, InputError
lazy from evalplan.execution.gate import gate_command
lazy from evalplan.execution.runner import CommandRunner
lazy from evalplan.judges.agreement import Agreement, agreement
lazy from evalplan.judges.calibration import Calibration
lazy from evalplan.judges.drift import Drift
lazy from evalplan.judges.sample_size import labels_needed
lazy from evalplan.judges.slices import Slice, choose_slice
lazy from evalplan.judges.staleness import check_calibration
lazy from evalplan.judges.two_stage import compare_two_stage
lazy from evalplan.planning.commands import compare_push
lazy from evalplan.planning.gates import build_gate
lazy from evalplan.planning.judge_comparison import JudgeComparison
lazy from evalplan.planning.judges import calibrate, drift
lazy from evalplan.planning.plan import Plan, plan
lazy from evalplan.readers.labels import read_labels
lazy from evalplan.readers.runs import read_runs
lazy from evalplan.readers.usage import Usage, read_usage
lazy from evalplan.regression.backtest import Backtest, backtest
lazy from evalplan.regression.baseline import Baseline, baseline
lazy from evalplan.regression.candidates import Candidate, Ranking, compare_candidates
lazy from evalplan.regression.comparison import Comparison, compare
lazy from evalplan.regression.executor import Trial
lazy from evalplan.regression.gate import Gate
lazy from evalplan.regression.history.analysis import HistoryReport, analyze_history
lazy from evalplan.regression.history.changes import ChangePoint
lazy from evalplan.regression.subsets import Subset, select
lazy from evalplan.regression.verdict import GateVerdict, OperatingCharacteristics
lazy from evalplan.runs import Runs
lazy from evalplan.stats.intervals import (
    Interval,
    clustered_standard_error,
    exact_interval,
    standard_error,
    wilson_interval,
)
lazy from evalplan.stats.power import (
    detectable_regression,
    paired_power,
    required_cases,
    rule_of_thumb,
)

__version__ = "0.2.0"
__all__ = [
    "Agreement",
    "Backtest",
    "Baseline",
    "Calibration",
    "Candidate",
    "ChangePoint",
    "CommandRunner",
    "Comparison",
    "Config",
    "Cost",
    "Drift",
    "Forecast",
    "Gate",
    "GateVerdict",
    "HarnessError",
    "HistoryReport",
    "InputError",
    "Interval",
    "JudgeComparison",
    "OperatingCharacteristics",
    "Plan",
    "Ranking",
    "Runs",
    "Slice",
    "Subset",
    "Trial",
    "Usage",
    "agreement",
    "analyze_history",
    "backtest",
    "baseline",
    "build_gate",
    "calibrate",
    "check_calibration",
    "choose_slice",
    "clustered_standard_error",
    "compare",
    "compare_candidates",
    "compare_push",
    "compare_two_stage",
    "cost",
    "detectable_regression",
    "drift",
    "exact_interval",
    "example_path",
    "forecast",
    "gate_command",
    "labels_needed",
    "load_config",
    "paired_power",
    "plan",
    "read_labels",
    "read_runs",
    "read_usage",
    "required_cases",
    "rule_of_thumb",
    "select",
    "standard_error",
    "wilson_interval",
]
