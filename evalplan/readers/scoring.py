"""From the verdicts and scores of each criterion to the metric: a pass rate or a mean score."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pandas as pd

from evalplan.errors import InputError
from evalplan.parameters import Scale
from evalplan.readers.rules import format_setting
from evalplan.runs import Runs, Scoring, ScoringRule

UNIT_SCALE = Scale(0.0, 1.0)
# Fewer scores than this can all be at most 1 by chance, so they say nothing about their scale.
MIN_SCORES_TO_INFER_SCALE = 5
_INPUT_COLUMNS = ["score_source", "score_passed"]

type Locator = Callable[[int], str]


class ScoreSource(IntEnum):
    """Where a row's score came from, which decides how it combines with the row's verdict."""

    BESIDE_VERDICT = 0  # A table has both columns, so an empty `passed` is no verdict.
    HARNESS = 1  # A harness gives either or both.
    ONLY_COLUMN = 2  # One column holds verdicts and scores.
    PASSED_COLUMN = 3  # As ONLY_COLUMN, but it is named `passed`, so 1 may be meant as a pass.


def apply_scoring(
    rows: pd.DataFrame, scoring: Scoring, locate: Locator, history: Runs | None = None
) -> Runs:
    """Return the runs with their metric.

    Args:
        rows: The parsed rows, with `passed` as floats, or `score` and `score_source`, or both.
        scoring: The rules.
        locate: Returns the file and row for a label of the index of `rows`.
        history: The runs that `rows` will be compared with. They settle what a criterion's scale
            is and whether it has scores, which a small or broken candidate cannot show.
    """
    table = rows.drop(columns=_INPUT_COLUMNS, errors="ignore")
    if "score" not in rows and not scoring.is_mean_score:
        return Runs(table, scoring=scoring)
    criteria = _split_criteria(rows, scoring, locate, history)
    has_unit_scale = any(criterion.is_on_unit_scale for criterion in criteria)
    for criterion in criteria:
        criterion.check_range()
        criterion.check_rule_fits(has_unit_scale)
    if scoring.is_mean_score:
        scale = (history and history.scale) or _find_common_scale(criteria)
        return Runs(_add_unit_scores(table, criteria), scale, scoring)
    return Runs(_add_verdicts(table, criteria), scoring=scoring)


@dataclass(frozen=True)
class _CriterionRows:
    """The rows of one criterion. `name` is None for the rows that have no criterion."""

    name: str | None
    scoring: Scoring
    mask: np.ndarray
    rows: pd.DataFrame
    locate: Locator
    is_scored_in_history: bool

    @property
    def rule(self) -> ScoringRule:
        return self.scoring.get_rule(self.name)

    @property
    def scores(self) -> np.ndarray:
        return self._get_column("score")

    @cached_property
    def known_scores(self) -> np.ndarray:
        return self.scores[~np.isnan(self.scores)]

    @property
    def is_scored(self) -> bool:
        return self.is_scored_in_history or len(self.known_scores) > 0

    @property
    def is_on_unit_scale(self) -> bool:
        known = self.known_scores
        return len(known) > 0 and known.min() >= 0 and known.max() <= 1

    def check_range(self) -> None:
        """Refuse a score outside the scale."""
        scale = self.rule.scale
        if scale and (is_outside := (self.scores < scale.low) | (self.scores > scale.high)).any():
            advice = "Correct the score or `scale`, or leave the score empty for no result."
            if self.name is not None and self.is_on_unit_scale:
                advice = f"Its scores all lie from 0 to 1. {self._advise_unit_scale()}"
            raise InputError(
                f"{self._describe_first(is_outside)}, which is outside the scale of "
                f"{scale.low:g} to {scale.high:g}. {advice}"
            )

    def check_rule_fits(self, suite_has_unit_scale: bool) -> None:
        """Refuse a suite-wide rule that is meant for another scale than this criterion's."""
        scale, threshold, known = self.rule.scale, self.rule.threshold, self.known_scores
        default = self.scoring.default
        is_ambiguous = (self._get_column("score_source") == ScoreSource.PASSED_COLUMN).any()
        if (
            len(known) < MIN_SCORES_TO_INFER_SCALE
            or (scale, threshold) != (default.scale, default.threshold)
            or (self.is_scored_in_history and (scale or not is_ambiguous))
        ):
            return
        location = self.locate(self.rows.index[0])
        if scale:
            if self.is_on_unit_scale and scale.high > 1 and (known % 1).any():
                raise InputError(
                    f"{location}: no {self._noun} is above 1, but the scale ends at "
                    f"{scale.high:g}. {self._advise_unit_scale()}"
                )
        elif threshold is not None and threshold > 1 and self.is_on_unit_scale:
            raise InputError(
                f"{location}: no {self._noun} is above 1, so they are not on the scale of the "
                f"threshold of {threshold:g}. Write verdicts as pass and fail, or give `scale` if "
                f"these are the lowest scores.{self._advise_threshold(0.5)}"
            )
        elif (
            threshold is not None
            and suite_has_unit_scale
            and threshold <= 1 <= known.min()
            and known.max() > 1
        ):
            raise InputError(
                f"{location}: no {self._noun} is below 1, so they are not on the scale of the "
                f"threshold of {threshold:g}.{self._advise_threshold(np.median(known))}"
            )

    def compute_verdicts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the columns `passed`, `score` and `score_passed`."""
        passed, scores = self._get_column("passed"), self.scores
        if self.rule.threshold is None:
            # A 0 or 1 that stands for a verdict moves to `passed`.
            lacks_verdict = ~np.isnan(scores) & np.isnan(passed)
            is_verdict = lacks_verdict & (
                self._get_column("score_source") != ScoreSource.BESIDE_VERDICT
            )
            self._check_binary(lacks_verdict if np.isnan(passed).all() else is_verdict)
            passed = np.where(
                is_verdict, 1 - scores if self.rule.direction == "lower" else scores, passed
            )
            return passed, np.where(is_verdict, np.nan, scores), np.full(len(scores), np.nan)
        compare = np.less_equal if self.rule.direction == "lower" else np.greater_equal
        score_passed = np.where(np.isnan(scores), np.nan, compare(scores, self.rule.threshold))
        # In a frame from `Runs.to_frame`, `passed` differs from `score_passed` only after an edit.
        previous = self._get_column("score_passed")
        uses_score = np.where(np.isnan(previous), ~np.isnan(scores), passed == previous)
        return np.where(uses_score, score_passed, passed), scores, score_passed

    def compute_unit_scores(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns `score` and `unit_score`."""
        passed, scores = self._get_column("passed"), self.scores
        if not self.is_scored:
            return scores, passed
        if self.rule.scale is None:
            self._check_binary(~np.isnan(scores))
        low, high = self.rule.scale or UNIT_SCALE
        worst, best = (high, low) if self.rule.direction == "lower" else (low, high)
        source = np.where(
            np.isnan(scores), self._get_column("score_source"), ScoreSource.BESIDE_VERDICT
        )
        # A trial that failed before it got a score must lower the mean. Omitting it would raise it.
        scores = np.where((passed == 0) & (source != ScoreSource.BESIDE_VERDICT), worst, scores)
        scores = np.where((passed == 1) & (source >= ScoreSource.ONLY_COLUMN), best, scores)
        return scores, np.abs((scores - worst) / (best - worst))

    def _check_binary(self, is_used: np.ndarray) -> None:
        if not (is_other := is_used & (self.scores != 0) & (self.scores != 1)).any():
            return
        if self.scoring.has_threshold:
            advice = (
                "Another criterion has a threshold, so the metric is the pass rate, and every "
                "score needs a threshold. Give `threshold`, or one for each criterion. For the "
                "mean score, give only scales."
            )
        elif self.scoring.has_scale:
            advice = "It has no scale. Give `scale` for the suite, or one for each criterion."
        else:
            advice = (
                "A score needs a threshold or a scale. For the mean score, give the range of the "
                "scores, as in `scale=(1, 5)`. For the pass rate, give the lowest passing score, "
                "as in `threshold=4`."
            )
        raise InputError(
            f"{self._describe_first(is_other)}, which is neither pass nor fail. {advice}"
        )

    def _get_column(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy() if name in self.rows else np.full(len(self.rows), np.nan)

    @property
    def _noun(self) -> str:
        return "score" if self.name is None else f"score for {self.name!r}"

    def _describe_first(self, mask: np.ndarray) -> str:
        index = mask.argmax()
        return (
            f"{self.locate(self.rows.index[index])}: the {self._noun} is {self.scores[index]:.10g}"
        )

    def _advise_unit_scale(self) -> str:
        if self.name is None:
            return "Give `scale=(0, 1)`. A score such as 85% is read as 0.85."
        return f"Give this criterion its own scale: {format_setting(self.name, 'scale = [0, 1]')}."

    def _advise_threshold(self, example: float) -> str:
        if self.name is None:
            return ""
        setting = format_setting(self.name, f"threshold = {example:g}")
        return f" A criterion on another scale needs its own threshold, such as {setting}."


def _split_criteria(
    rows: pd.DataFrame, scoring: Scoring, locate: Locator, history: Runs | None
) -> list[_CriterionRows]:
    scored_names: set[str | None] = set()
    if history is not None and "score" in history.table:
        names, codes = _factorize_criteria(history.table)
        scored_names = {names[code] for code in pd.unique(codes[history.table["score"].notna()])}
    names, codes = _factorize_criteria(rows)
    values = rows.filter(["passed", "score", *_INPUT_COLUMNS])
    masks = {names[code]: codes == code for code in pd.unique(codes)}
    return [
        _CriterionRows(name, scoring, mask, values[mask], locate, name in scored_names)
        for name, mask in masks.items()
    ]


def _factorize_criteria(rows: pd.DataFrame) -> tuple[list[str | None], np.ndarray]:
    """Return the names and each row's index into them. A row without a criterion gets None."""
    if "criterion" not in rows:
        return [None], np.zeros(len(rows), np.int8)
    return [*rows["criterion"].cat.categories, None], rows["criterion"].cat.codes.to_numpy()


def _add_verdicts(table: pd.DataFrame, criteria: list[_CriterionRows]) -> pd.DataFrame:
    columns = np.full((3, len(table)), np.nan)
    for criterion in criteria:
        columns[:, criterion.mask] = criterion.compute_verdicts()
    table = table.assign(passed=columns[0], score=columns[1], score_passed=columns[2])
    return table.drop(
        columns=[name for name in ("score", "score_passed") if table[name].count() == 0]
    )


def _add_unit_scores(table: pd.DataFrame, criteria: list[_CriterionRows]) -> pd.DataFrame:
    score, unit_score, weight = np.full((3, len(table)), np.nan)
    for criterion in criteria:
        score[criterion.mask], unit_score[criterion.mask] = criterion.compute_unit_scores()
        weight[criterion.mask] = criterion.rule.weight
    overall = next((each for each in criteria if each.name is None and not each.is_scored), None)
    if overall and any(criterion.is_scored for criterion in criteria):
        # A verdict on the whole trial is not a further criterion. It counts only for a trial that
        # failed before any criterion was scored.
        has_criteria = table.duplicated(
            table.columns.intersection(["run_id", "case_id", "sample"]), keep=False
        ).to_numpy()
        weight[overall.mask & has_criteria] = 0
        unit_score[overall.mask & ~has_criteria & (unit_score == 1)] = np.nan
    table = table.assign(score=score, unit_score=unit_score)
    return table.assign(criterion_weight=weight) if (weight != 1).any() else table


def _find_common_scale(criteria: list[_CriterionRows]) -> Scale:
    rules = [criterion.rule for criterion in criteria if criterion.is_scored]
    if not rules and any(criterion.rule.scale != UNIT_SCALE for criterion in criteria):
        raise InputError(
            f"{criteria[0].locate(criteria[0].rows.index[0])}: `scale` makes the metric the mean "
            "score, but no row has a score. Omit `scale`, or map the column of scores with "
            '`columns={"score": "YOURS"}`.'
        )
    scales = {None if rule.direction == "lower" else rule.scale for rule in rules}
    return (scales.pop() if len(scales) == 1 else None) or UNIT_SCALE
