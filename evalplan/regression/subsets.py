"""A fixed subset for one push: which cases to run, how often, and with which weights."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pydantic

from evalplan.errors import InputError, check_count
from evalplan.regression.baseline import Baseline, baseline
from evalplan.results import Result
from evalplan.runs import Runs
from evalplan.stats.allocation import apportion_sample
from evalplan.stats.seeds import Seed, make_rng
from evalplan.tables.output import write_text
from evalplan.tables.versioned import load_versioned_json

MANIFEST_FORMAT, MANIFEST_VERSION = "evalplan-subset", 2
FAILURE_OVERSAMPLING = 2
"""Near Neyman's optimum: under a change, recent failures have twice the standard deviation."""
CHANGE_VARIANCE = 0.08
"""What a change adds to the variance of a trial. It keeps stable cases in the repeats."""


class _SubsetManifest(pydantic.BaseModel):
    format: Literal["evalplan-subset"]
    version: Literal[1, 2]
    seed: str
    ids: tuple[str, ...] = pydantic.Field(min_length=1)
    weights: tuple[pydantic.FiniteFloat, ...]
    recent_failures: int
    suite: tuple[str, ...]
    repeats: tuple[int, ...] = ()


@dataclass(frozen=True, repr=False)
class Subset(Result):
    """The cases of a one-wave design.

    Attributes:
        ids: The distinct case ids.
        weights: For each, the number of the suite's cases that it represents.
        seed: The seed of the draw.
        recent_failures: How many of the cases failed recently.
        suite: All the cases that the subset was drawn from.
        repeats: For each case, the number of trials to run; 1 by default.

    Example:
        >>> ep.Subset(ids=("a", "b"), weights=(1.0, 1.0), repeats=(2, 1)).trial_ids
        ('a', 'a', 'b')
    """

    ids: tuple[str, ...]
    weights: tuple[float, ...]
    seed: str = ""
    recent_failures: int = 0
    suite: tuple[str, ...] = ()
    repeats: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "repeats", self.repeats or (1,) * len(self.ids))
        if not len(self.ids) == len(set(self.ids)) == len(self.weights) == len(self.repeats):
            raise InputError(
                "a subset needs one weight and repeat count for each id, and no id twice."
            )
        if not all(value > 0 for value in (*self.weights, *self.repeats)):
            raise InputError("a subset's weights and repeat counts must all be above 0.")

    @property
    def trial_ids(self) -> tuple[str, ...]:
        """The id of each trial to run."""
        pairs = zip(self.ids, self.repeats, strict=True)
        return tuple(case_id for case_id, count in pairs for _ in range(count))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"case_id": self.ids, "weight": self.weights, "repeats": self.repeats})

    def save(self, path: str | Path) -> Path:
        """Write the manifest that `compare` needs to weight the results."""
        return write_text(path, self.to_json() + "\n")

    @classmethod
    def load(cls, path: str | Path) -> Subset:
        """Read a manifest. Version 1 has no `repeats`."""
        manifest = load_versioned_json(path, _SubsetManifest, "subset manifest")
        try:
            return cls(**manifest.model_dump(exclude={"format", "version"}))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


@dataclass(frozen=True, eq=False)
class SubsetDesign:
    """A stratified random sample of the cases. Trials beyond one a case are repeats."""

    baseline: Baseline

    @cached_property
    def _category(self) -> np.ndarray:
        return pd.factorize(self.baseline.category, sort=True)[0]

    @property
    def min_case_count(self) -> int:
        return int(self._category.max()) + 1

    def allocate_cells(self, trial_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each case's cell, and the number of cases to draw from each cell.

        Categories are sampled in proportion. Within one, recent failures and then cheap cases get
        more than their proportion.
        """
        cell, costs = self._category, self.baseline.relative_costs
        size = np.bincount(cell)
        draws = apportion_sample(trial_count, size, np.ones_like(size), size)
        has_failed = self.baseline.has_recent_failure
        cell, draws = _split_cells(
            cell, draws, has_failed, np.where(has_failed, FAILURE_OVERSAMPLING, 1)
        )
        return _split_cells(cell, draws, costs > costs.mean() * (1 + 1e-9), 1 / np.sqrt(costs))

    def compute_weights(self, trial_count: int) -> np.ndarray:
        """Return the reciprocal of each case's inclusion probability."""
        cell, draws = self.allocate_cells(trial_count)
        return np.bincount(cell)[cell] / draws[cell]

    def allocate_repeats(self, trial_count: int) -> np.ndarray:
        """Return each case's number of trials if it is drawn, by Neyman allocation with costs."""
        main, once = self.baseline, np.ones(len(self.baseline.ids), int)
        variance = np.nan_to_num(main.case_variances) + CHANGE_VARIANCE
        proportions = np.sqrt(variance / main.relative_costs)
        limit = np.ceil(trial_count * proportions / proportions.sum()).astype(int) + 1
        return apportion_sample(trial_count, proportions, once, limit)

    def draw_cases(self, trial_count: int, rng: np.random.Generator, count: int = 1) -> np.ndarray:
        """Return `count` rows of the case indices of a subset."""
        return self.select_lowest(trial_count, rng.random((count, len(self.baseline.ids))))

    def select_lowest(self, trial_count: int, keys: np.ndarray) -> np.ndarray:
        """Return, for each row of uniform `keys`, the cases that have the lowest in their cell."""
        cell, draws = self.allocate_cells(trial_count)
        order = np.argsort(cell + keys, axis=1)
        cells = np.sort(cell)
        return order[:, np.arange(len(cells)) - np.searchsorted(cells, cells) < draws[cells]]


def _split_cells(
    cell: np.ndarray, draws: np.ndarray, is_marked: np.ndarray, priority: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Split each cell into its marked and other cases, and its draws by their total priority."""

    def sum_by_cell(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(cell, values, len(draws))

    size, marked = sum_by_cell(None), sum_by_cell(is_marked).astype(int)
    # Every case needs a positive inclusion probability, so a cell with one draw is not split.
    is_split = (draws > 1) & (marked > 0) & (marked < size)
    fraction = sum_by_cell(priority * is_marked) / sum_by_cell(priority).clip(1e-9)
    marked_draws = is_split * np.clip(
        np.round(draws * fraction).astype(int),
        np.maximum(1, draws - size + marked),
        np.minimum(marked, draws - 1),
    )
    new_cell = 2 * cell + (is_marked & is_split[cell])
    return new_cell, np.column_stack([draws - marked_draws, marked_draws]).ravel()


def select(
    history: Runs | Baseline,
    n: int,
    seed: Seed = 0,
    *,
    trial_count: int | None = None,
    must_pass: Iterable[str] = (),
    baseline_from: str | None = None,
) -> Subset:
    """Choose the cases for a push that runs in one wave.

    Args:
        history: Runs of main, from `read_runs`, or their baseline.
        n: The number of distinct cases.
        seed: The same seed gives the same subset. A commit hash makes pushes rotate.
        trial_count: The number of trials, if it exceeds `n`. Repeats go mostly to flaky, cheap
            cases, and need `n` to be the whole suite, since a further case is worth more.
        must_pass: Cases to add to the `n` if they are not drawn. Each represents itself alone.
        baseline_from: The run from which to restart the baseline.

    Returns:
        The ids with their weights and repeats. Pass it to `compare` with the results.

    Example:
        >>> subset = ep.select(ep.read_runs(ep.example_path("runs.csv")), 80, seed="9fceb02")
        >>> len(subset.ids), round(sum(subset.weights))
        (80, 400)
    """
    main = baseline(history, baseline_from=baseline_from)
    design, suite_size = SubsetDesign(main), len(main.ids)
    if check_count("n", n) > suite_size:
        raise InputError(
            f"{n:,} cases were requested, but the suite has only {suite_size:,}. "
            "For repeats, give `trial_count`."
        )
    if n < design.min_case_count:
        raise InputError(
            f"{n} cases were requested, but each of the {design.min_case_count} categories needs "
            "one."
        )
    trial_count = check_count("trial_count", n if trial_count is None else trial_count, min_value=n)
    if n < min(trial_count, suite_size):
        raise InputError(
            f"`trial_count` ({trial_count:,}) asks for repeats of {n:,} of the {suite_size:,} "
            "cases. A further case is worth more than a repeat: select all of them first."
        )
    is_forced = main.ids.isin(list(must_pass))
    chosen = np.union1d(design.draw_cases(n, make_rng(seed))[0], np.flatnonzero(is_forced))
    return Subset(
        ids=tuple(main.ids[chosen]),
        weights=tuple(np.where(is_forced, 1.0, design.compute_weights(n))[chosen].tolist()),
        seed=str(seed),
        recent_failures=int(main.has_recent_failure[chosen].sum()),
        suite=tuple(main.ids),
        repeats=tuple(design.allocate_repeats(trial_count)[chosen].tolist()),
    )
