"""Gates, false alarms and the between-run variance on real histories.

python benchmarks/real_histories.py DATA

DATA holds history_*/runs.csv files with a `system` column. Systems with a `passed` column, 50
cases, four runs and a pass rate of 30% are used. Each run is held out in turn and compared with the
same system's other runs. Nothing is simulated, so a real change between runs counts as a false
alarm.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import evalplan as ep
from evalplan.parameters import Parameters
from evalplan.regression.power import StratifiedPowerModel
from evalplan.stats.run_levels import RunMatrix, compute_run_levels


def list_systems(data_directory: Path) -> Iterator[tuple[str, ep.Runs]]:
    for path in sorted(data_directory.glob("history_*/runs.csv")):
        table = pd.read_csv(path, low_memory=False).drop(columns="score", errors="ignore")
        for name, rows in table.groupby("system") if "passed" in table else ():
            is_large = rows["case_id"].nunique() >= 50 and rows["run_id"].nunique() >= 4
            if is_large and rows["passed"].mean() >= 0.3:
                yield f"{path.parent.name.removeprefix('history_')}: {name}", ep.read_runs(rows)


def estimate_by_pretest(main: ep.Baseline) -> dict[str, float]:
    """Return the alternatives: the moment estimator, always and only after a test at 5%."""
    runs = main.runs
    levels = compute_run_levels(RunMatrix(runs.trial_counts, runs.score_sums, runs.score_sums))
    chi_square, degrees = np.sum(levels.residual**2 / levels.variance), len(runs.run_ids) - 1
    moment = max(chi_square - degrees, 0) / np.sum(1 / levels.variance)
    return {"moment": moment, "pretest": moment * (stats.chi2.sf(chi_square, degrees) < 0.05)}


def hold_out_runs(name: str, history: ep.Runs) -> Iterator[dict[str, object]]:
    for run_id in history.run_ids[-30:]:
        is_held_out = history.table["run_id"] == run_id
        try:
            result = ep.compare(history.take(~is_held_out), history.take(is_held_out))
        except ep.InputError:
            continue
        main, row = result.baseline, {"system": name, "decision": result.decision}
        if main.flip_rate is not None and result.cases_compared >= 0.8 * len(main.ids):
            estimates = {"none": 0.0, "evalplan": main.run_variance, **estimate_by_pretest(main)}
            inflation = 1 + 1 / len(main.runs.run_ids)
            sampling = (main.flip_rate / 2 + 0.5 / len(main.ids)) / result.cases_compared
            for estimator, variance in estimates.items():
                deviation = np.sqrt(inflation * (sampling + variance))
                # Student's t keeps one outage from deciding the comparison.
                row[f"log score, {estimator}"] = stats.t.logpdf(result.drop, 8, scale=deviation)
                row[f"covered, {estimator}"] = float(abs(result.drop) <= 1.96 * deviation)
        yield row


def main(data_directory: Path) -> None:
    systems, held_out = [], []
    for name, history in list_systems(data_directory):
        baseline = ep.baseline(history)
        model = StratifiedPowerModel.from_baseline(baseline, Parameters())
        systems.append({
            "system": name,
            "cases": len(baseline.ids),
            "runs": len(baseline.runs.run_ids),
            "run_deviation": baseline.run_variance**0.5,
            "trials": model.required_trial_count,
            "is_gate": model.required_trial_count is not None,
        })  # fmt: skip
        held_out += hold_out_runs(name, history)
    table, runs = pd.DataFrame(systems), pd.DataFrame(held_out)
    print(table[~table["is_gate"]].round(3).to_string(index=False))
    print(f"\n{table['is_gate'].sum()} of {len(table)} systems get a gate for 8 points.")
    print(f"\nDecisions on {len(runs)} held-out runs:")
    print(pd.crosstab(runs["system"].str.split(":").str[0], runs["decision"], margins=True))
    print(f"\nPredicting {runs['covered, none'].count()} full runs:")
    print(runs.drop(columns=["system", "decision"]).mean().sort_index().round(3).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
