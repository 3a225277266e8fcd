"""The trials of one push: calling `run_cases`, validating its results, and keeping the budget."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from evalplan.errors import InputError
from evalplan.parameters import Scale

Score = bool | float | None


@dataclass(frozen=True)
class Trial:
    """A result of `run_cases` with details, where a plain verdict or score is not enough.

    Attributes:
        score: True, False or None; with a scale, a score or None.
        criteria: Each criterion's verdict, or its score mapped to 0–1 with 1 the best.
        message: What the harness said about a failure.
        log_path: Where its log is.
        is_edited: Whether the case's input differs from the baseline's, which makes it a new case.
        is_removed: Whether the harness no longer has the case.

    Example:
        >>> ep.Trial(False, {"tone": True, "facts": False}, "wrong refund amount").score
        False
    """

    score: Score
    criteria: Mapping[str, Score] = field(default_factory=dict)
    message: str | None = None
    log_path: str | None = None
    is_edited: bool = False
    is_removed: bool = False


RunCases = Callable[[list[str]], Iterable[Score | Trial | Sequence[Score | Trial]]]
Request = tuple[str, int]
"""A case id, and a number that tells its trials apart."""


@dataclass
class Budget:
    """The limits of one push, and what it has spent. `deadline` is on `time.monotonic`."""

    prices: Mapping[str, float]
    max_trials: float
    max_dollars: float
    deadline: float = math.inf
    trial_count: int = 0
    dollars: float = 0.0

    def get_price(self, case_id: str) -> float:
        """Return the dollars of a trial. A case without a price costs the mean."""
        return self.prices.get(case_id, self.mean_price)

    @cached_property
    def mean_price(self) -> float:
        return sum(self.prices.values()) / max(len(self.prices), 1)

    def count_affordable(self, case_ids: list[str]) -> int:
        """Return how many of these trials, from the first on, the budget covers."""
        count = int(min(len(case_ids), max(self.max_trials - self.trial_count, 0)))
        if self.max_dollars == math.inf:
            return count
        dollars = self.dollars + np.cumsum([self.get_price(each) for each in case_ids[:count]])
        return int(np.sum(dollars <= self.max_dollars * (1 + 1e-9)))


@dataclass
class CaseExecutor:
    """Runs each request on one commit once, and once more if it got no score.

    Attributes:
        run_cases: The user's callback.
        scale: The units of its scores, or None for verdicts.
        budget: Shared with the other commit.
        scores: For each request that was run, its scores on 0–1, with NaN for none.
        details: For each request that returned any, its `Trial` objects.
        retries: The requests to run once more.
    """

    run_cases: RunCases
    scale: Scale | None
    budget: Budget
    scores: dict[Request, list[float]] = field(default_factory=dict)
    details: dict[Request, list[Trial]] = field(default_factory=dict)
    retries: set[Request] = field(default_factory=set)
    trial_count: int = 0

    def is_pending(self, request: Request) -> bool:
        return request not in self.scores or request in self.retries

    def run_wave(self, requests: list[Request]) -> None:
        """Run `requests` in one call. Raise TimeoutError if the deadline passes."""
        if time.monotonic() >= self.budget.deadline:
            raise TimeoutError
        ids = [case_id for case_id, _ in requests]
        results = _check_results(self.run_cases(list(ids)), ids)
        for request, result in zip(requests, results, strict=True):
            trials = (result or [None]) if isinstance(result, list | tuple) else [result]
            scores = [
                _parse_score(getattr(each, "score", each), request[0], self.scale)
                for each in trials
            ]
            self.retries.discard(request)
            is_removed = getattr(trials[0], "is_removed", False)
            if request not in self.scores and all(map(math.isnan, scores)) and not is_removed:
                self.retries.add(request)
            self.scores[request] = scores
            if details := [each for each in trials if isinstance(each, Trial)]:
                self.details[request] = details
            self.trial_count += len(scores)
            self.budget.trial_count += len(scores)
            self.budget.dollars += len(scores) * self.budget.get_price(request[0])

    def get_scores(self, request: Request, criterion: str | None = None) -> list[float]:
        """Return a request's scores, or those of one criterion.

        A criterion that was skipped after another one failed is left out, and is not missing.
        """
        scores = self.scores[request]
        if criterion is None or all(map(math.isnan, scores)):
            return scores
        if request not in self.details:
            raise InputError(
                "with `criterion_limits`, `run_cases` must return a Trial with `criteria` for "
                f"each id, and returned a plain result for {request[0]!r}."
            )
        trials = [
            each
            for each in self.details[request]
            if criterion in each.criteria or self.scale or each.score
        ]
        return [
            _parse_score(each.criteria.get(criterion), request[0], Scale(0, 1)) for each in trials
        ]

    def find_cases(self, predicate: Callable[[Trial], bool]) -> set[str]:
        return {
            case_id for (case_id, _), trials in self.details.items() if any(map(predicate, trials))
        }

    def tabulate_scores(self, requests: Iterable[Request] | None = None) -> pd.DataFrame:
        """Return the `case_id` and `score` of each trial of `requests`, which default to all."""
        requests = self.scores if requests is None else requests
        rows = [
            (request[0], score) for request in requests for score in self.scores.get(request, ())
        ]
        return pd.DataFrame(rows, columns=["case_id", "score"]).astype({"score": float})


def _check_results(results: object, ids: list[str]) -> list[Any]:
    if not isinstance(results, Iterable) or isinstance(results, dict | set | str):
        raise InputError(f"`run_cases` must return a list, not {type(results).__name__}.")
    results = list(results)
    if len(results) != len(ids):
        raise InputError(
            f"`run_cases` returned {len(results)} results for {len(ids)} ids. An id that occurs "
            "more than once needs a fresh trial, and a result, each time."
        )
    return results


def _parse_score(score: object, case_id: str, scale: Scale | None) -> float:
    if scale is None and (score is True or score is False):
        return float(score)
    if score is None or score is pd.NA or (isinstance(score, Real) and math.isnan(score)):
        return math.nan
    score = bool(score) if isinstance(score, np.bool_) else score
    if scale is None:
        if isinstance(score, Real) and score in (0, 1):
            return float(score)
        raise InputError(
            f"`run_cases` returned {score!r} for {case_id!r}, not True, False or None. "
            "For scores, read the history with `scale`."
        )
    # On a scale such as 1–5, True would silently be the lowest score.
    is_number = isinstance(score, Real) and (scale == (0, 1) or not isinstance(score, bool))
    if is_number and scale.low - 1e-9 <= (value := float(score)) <= scale.high + 1e-9:  # type: ignore[arg-type]
        return min(max((value - scale.low) / scale.span, 0), 1)
    raise InputError(
        f"`run_cases` returned {score!r} for {case_id!r}, not a score from {scale.low:g} to "
        f"{scale.high:g} or None."
    )
