"""The corrected pass rate against ppi-python's, with most reference labels hidden.

pip install "ppi-python>=0.2.3"
python benchmarks/judge_correction.py DATA_DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

import evalplan as ep
from evalplan.stats.confusion import MISSING, SamplingDesign
from evalplan.stats.misclassification import correct_pool_pass_rate

ITEM_COUNT, SIMULATION_COUNT = 1500, 500
LABEL_COUNTS = (40, 200)
JUDGES = {"nq301": "bem", "xstest": "gpt-4"}


def estimate_with_evalplan(reference, verdicts, label_count):
    reference = np.where(np.arange(ITEM_COUNT) < label_count, reference, MISSING)
    estimate = correct_pool_pass_rate(reference, verdicts, SamplingDesign(np.ones(ITEM_COUNT)))
    return estimate.value, *estimate.interval


def estimate_with_ppi(reference, verdicts, label_count):
    parts = reference[:label_count], verdicts[:label_count], verdicts[label_count:]
    parts = [part.astype(float) for part in parts]
    return *np.ravel(ppi_mean_pointestimate(*parts)), *np.ravel(ppi_mean_ci(*parts, alpha=0.05))


def main(data_directory):
    rng = np.random.default_rng(0)
    estimators = {"evalplan": estimate_with_evalplan, "ppi-python": estimate_with_ppi}
    for name, judge in JUDGES.items():
        labels = ep.read_labels(data_directory / f"judge_{name}" / "labels.csv")
        labels = labels[["human", judge]].dropna().to_numpy(int)
        true_rate = labels[:, 0].mean()
        for label_count in LABEL_COUNTS:
            samples = [rng.choice(labels, ITEM_COUNT).T for _ in range(SIMULATION_COUNT)]
            results = {
                tool: np.transpose([estimate(*sample, label_count) for sample in samples])
                for tool, estimate in estimators.items()
            }
            difference = np.abs(results["evalplan"][0] - results["ppi-python"][0]).mean()
            print(f"{name}, {label_count} labels: mean difference {100 * difference:.2f} points")
            for tool, (_, low, high) in results.items():
                coverage = np.mean((low <= true_rate) & (true_rate <= high))
                print(f"  {tool}: coverage {coverage:.1%}, width {np.mean(high - low):.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
