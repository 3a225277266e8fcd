"""Reference labels saved by `choose_slice`, on real verdicts.

    python benchmarks/judge_slices.py DATA_DIRECTORY

The saving is the ratio of the mean squared errors of kappa: a random slice's to a chosen one's.
"""

import sys
from pathlib import Path

import numpy as np

import evalplan as ep
from evalplan.judges.encoding import encode_labels
from evalplan.stats.kappa import compute_kappa

LABEL_COUNT, CHOSEN_SLICE_COUNT, RANDOM_SLICE_COUNT = 120, 600, 3000
# The data set, the judges whose verdicts are known (the one to calibrate first), and the reference.
POOLS = [
    ("nq301", ["bem", "text-davinci-003"], "gpt-4"),
    ("xstest", ["string-match", "gpt-4"], "human"),
    ("llmbar", ["gpt-4", "chatgpt-0301"], "chatgpt-0613"),
    ("nq301", ["bem", "gpt-4"], "human"),
    ("nq301", ["bem"], "human"),
    ("xstest", ["gpt-4", "string-match"], "human"),
    ("xstest", ["string-match"], "human"),
    ("llmbar", ["palm2", "gpt-4"], "human"),
    ("pandalm", ["pandalm-7b", "gpt-3.5-turbo"], "human"),
]


def measure_saving(rng, pool, judges, reference):
    """Return the saving, and the bias of the chosen slices."""
    encoded = encode_labels(pool[reference].to_numpy(), pool[judges[0]].to_numpy())
    level_count = len(encoded.levels)
    cells = encoded.columns[0] * level_count + encoded.columns[1]

    def estimate_kappa(rows, weights=None):
        counts = np.bincount(cells[rows], weights, level_count**2).reshape(level_count, -1)
        return compute_kappa(counts / counts.sum())

    known = pool[[*judges, "category"]]
    subsets = (ep.choose_slice(known, LABEL_COUNT, seed) for seed in range(CHOSEN_SLICE_COUNT))
    samples = (rng.choice(len(pool), LABEL_COUNT, replace=False) for _ in range(RANDOM_SLICE_COUNT))
    true_kappa = estimate_kappa(np.arange(len(pool)))
    chosen_errors = [
        estimate_kappa(pool.index.get_indexer(subset.ids), subset.weights) - true_kappa
        for subset in subsets
    ]
    random_errors = [estimate_kappa(rows) - true_kappa for rows in samples]
    saving = np.mean(np.square(random_errors)) / np.mean(np.square(chosen_errors))
    return saving, np.mean(chosen_errors)


def main(data_directory):
    rng = np.random.default_rng(0)
    for name, judges, reference in POOLS:
        labels = ep.read_labels(data_directory / f"judge_{name}" / "labels.csv")
        saving, bias = measure_saving(
            rng, labels.dropna(subset=[*judges, reference]), judges, reference
        )
        print(f"{name}, {' + '.join(judges)} against {reference}: {saving:.2f}x, bias {bias:+.3f}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
