"""Suites of real size for simulations: each case's observed scores and cost in one real system."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import evalplan as ep

# The data set, its scale, the column that gives a trial's cost, a row filter, and the systems to
# take.
SOURCES = (
    ("home_assistant", None, None, None, 4),
    ("julia_llm", None, "output_tokens", None, 2),
    ("bcbench", None, "tokens", None, 2),
    ("julia_scores", (0, 100), "dollars", None, 3),
    ("azure_rag", (1, 5), None, "criterion == 'similarity'", 1),
)


@dataclass(frozen=True)
class RealSuite:
    """`scores` is cases × trials on 0–1. A case's observed scores repeat to fill its row."""

    name: str
    scores: np.ndarray
    cost: np.ndarray
    category: np.ndarray
    scale: tuple[int, int] | None

    @property
    def regression(self) -> float:
        return 0.08 if self.scale is None else 0.05

    def draw_scores(self, case: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.scores[case, rng.integers(self.scores.shape[1], size=case.shape)]

    def convert_scores(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, (0, 1), self.scale or (0, 1))

    def simulate_history(self, run_count: int, rng: np.random.Generator) -> ep.Runs:
        run, case = np.divmod(np.arange(run_count * len(self.cost)), len(self.cost))
        columns = {
            "run_id": run,
            "case_id": case,
            "category": self.category[case],
            "dollars": self.cost[case],
        }
        columns["score" if self.scale else "passed"] = self.convert_scores(
            self.draw_scores(case, rng)
        )
        return ep.read_runs(pd.DataFrame(columns), scale=self.scale)


def list_suites(data_directory: Path) -> Iterator[RealSuite]:
    """Yield systems with 50 cases, three trials of most and a mean of 0.4, spaced by variance."""
    for name, scale, cost_column, row_filter, count in SOURCES:
        runs = pd.read_csv(data_directory / f"history_{name}" / "runs.csv", low_memory=False)
        runs, (low, high) = runs.query(row_filter) if row_filter else runs, scale or (0, 1)
        runs = runs.assign(
            value=(runs["score" if scale else "passed"] - low) / (high - low),
            cost=runs[cost_column] if cost_column else 1.0,
            category=runs.get("category", ""),
        ).dropna(subset="value")
        suites = []
        for system, rows in runs.groupby("system"):
            cases = rows.groupby("case_id")
            is_usable = len(cases) >= 50 and cases.size().median() >= 3 and rows["cost"].count()
            if is_usable and rows["value"].mean() >= 0.4:
                scores = np.array([np.resize(group.to_numpy(), 120) for _, group in cases["value"]])
                cost = cases["cost"].mean().fillna(rows["cost"].mean()).to_numpy()
                category = pd.factorize(cases["category"].first())[0]
                suites.append(
                    RealSuite(f"{name}: {system}", scores, cost / cost.mean(), category, scale)
                )
        suites.sort(key=lambda suite: (suite.scores.var(axis=1).mean(), suite.name))
        for index in ((np.arange(count) + 0.5) / count * len(suites)).astype(int):
            yield suites[index]
