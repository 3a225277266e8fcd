"""What the labels measure: verdicts, scores on a scale, or classes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from evalplan.config import Config
from evalplan.errors import InputError
from evalplan.judges.columns import (
    binarize_labels,
    find_unrelated_columns,
    has_scores,
    holds_verdicts,
    list_judges,
)
from evalplan.judges.score_levels import check_scale
from evalplan.judges.study import get_answer_ids, whole_answers
from evalplan.parameters import Scale
from evalplan.readers.labels import decode_labels
from evalplan.readers.rules import build_scoring, build_suite_scoring
from evalplan.readers.runs import read_suite
from evalplan.readers.scoring import UNIT_SCALE
from evalplan.runs import Scoring, ScoringRule

MIN_IN_RANGE_FRACTION = 0.9  # Below it, a column is no judge. Above it, the rest are typing errors.


@dataclass(frozen=True)
class LabelScoring:
    """The rules that turn labels into the suite's metric.

    Attributes:
        rules: The scales, thresholds, weights and directions, as for runs.
        passing: The classes or scores that count as a pass.
        judge_thresholds: The thresholds that replace those rules, by column.
        verdict_columns: The columns that hold verdicts already.
    """

    rules: Scoring = field(default_factory=Scoring)
    passing: Sequence[str] = ()
    judge_thresholds: Mapping[str, float] = field(default_factory=dict)
    verdict_columns: Sequence[str] = ()

    @property
    def is_binarized(self) -> bool:
        """Whether scores or classes are converted to verdicts."""
        return bool(self.passing or self.judge_thresholds or self.rules.has_threshold)

    @property
    def scale(self) -> Scale | None:
        """The units of the mean score, or None if that is not the metric."""
        if self.is_binarized or not self.rules.has_scale:
            return None
        return self.rules.default.scale or UNIT_SCALE

    def find_unrelated_columns(
        self, labels: pd.DataFrame, judges: Iterable[str | None]
    ) -> list[str]:
        """Return the columns that are not on the scale of `judges`, which skips None."""
        known = [name for name in judges if name]
        scored = [name for name in known if has_scores(labels[name])]
        if not (self.rules.has_scale or self.rules.has_threshold):
            others = [name for name in known if name not in self.judge_thresholds]
            return [name for name in find_unrelated_columns(labels, others) if name not in known]
        observed = labels[scored or known]
        if self.verdict_columns and not scored and not self.rules.has_scale:
            return []  # Nothing shows the range of the scores.
        scales = [rule.scale for rule in (self.rules.default, *self.rules.criteria.values())]
        ends = np.ravel([scale for scale in scales if scale] or observed.agg(["min", "max"]))
        return [
            name
            for name in list_judges(labels)
            if name not in (*known, *self.verdict_columns)
            and labels[name].dropna().between(min(ends), max(ends)).mean() < MIN_IN_RANGE_FRACTION
        ]

    def convert(self, labels: pd.DataFrame) -> pd.DataFrame:
        """Return `labels` as verdicts, as scores on 0–1, or else as they are."""
        scored = [name for name in list_judges(labels) if name not in self.verdict_columns]
        converted = labels.copy()
        if self.passing:
            listed = [name for name in scored if name not in self.judge_thresholds]
            if listed:
                converted[listed] = binarize_labels(labels[listed], self.passing)
        for rule, rows in self._split_criteria(labels):
            for name in scored:
                scores = labels[name].to_numpy()[rows]
                if (values := self._convert_column(name, scores, rule)) is not None:
                    converted.loc[rows, name] = values
        return converted

    def combine_criteria(self, converted: pd.DataFrame) -> pd.DataFrame:
        """Return one row for each answer. Its score is the weighted mean of all of its criteria."""
        if not self.scale or "criterion" not in converted:
            return whole_answers(converted)
        judges, weights = list_judges(converted), np.ones(len(converted))
        for rule, rows in self._split_criteria(converted):
            weights[rows] = rule.weight
        ids = get_answer_ids(converted)
        totals = converted[judges].mul(weights, axis=0).groupby(ids, sort=False).sum(skipna=False)
        means = totals.div(pd.Series(weights).groupby(ids, sort=False).sum(), axis=0)
        answers = converted.drop(columns="criterion").groupby(ids, sort=False).first()
        return answers.assign(**{name: means[name].clip(0, 1) for name in judges})

    def get_threshold(self, labels: pd.DataFrame, judge: str) -> float | None:
        """Return the lowest score that `judge` passes, if one number describes its verdicts."""
        rules = [rule for rule, _ in self._split_criteria(labels)]
        if not has_scores(labels[judge]) or any(rule.direction == "lower" for rule in rules):
            return None
        if judge in self.judge_thresholds:
            return self.judge_thresholds[judge]
        if self.passing:
            passing = np.array(decode_labels(self.passing), float)
            scores = labels[judge].dropna()
            return (
                float(min(passing)) if scores[scores >= min(passing)].isin(passing).all() else None
            )
        thresholds = {rule.threshold for rule in rules}
        return thresholds.pop() if len(thresholds) == 1 else None

    def match_suite(self, config: Config) -> Config:
        """Return `config` with the labels' metric. For scores, runs of verdicts are left out."""
        suite, rules = config.suite, build_suite_scoring(config)
        if self.scale and not rules.is_mean_score:
            if suite.runs and (rules.has_threshold or not _has_scored_runs(config)):
                suite = suite.replace(runs=())
            return config.replace(suite=suite.replace(scale=self.scale))
        threshold = self.rules.default.threshold
        if threshold is not None and not rules.has_threshold and suite.runs:
            is_scored = rules.has_scale or _has_scored_runs(config)
            return config.replace(suite=suite.replace(threshold=threshold if is_scored else None))
        return config

    def _split_criteria(self, labels: pd.DataFrame) -> list[tuple[ScoringRule, np.ndarray]]:
        if "criterion" in labels:
            names = labels["criterion"].fillna("")
            return [(self.rules.get_rule(name), names.eq(name).to_numpy()) for name in set(names)]
        # As for runs, the rule of a single criterion applies to a table that names none.
        name = next(iter(self.rules.criteria)) if len(self.rules.criteria) == 1 else None
        return [(self.rules.get_rule(name), np.ones(len(labels), bool))]

    def _convert_column(
        self, name: str, scores: np.ndarray, rule: ScoringRule
    ) -> np.ndarray | None:
        """Return the verdicts or the unit scores that `rule` gives, or None if it gives neither."""
        if rule.scale and name not in self.judge_thresholds:
            check_scale(name, scores, rule.scale)
        threshold = self.judge_thresholds.get(name, None if self.passing else rule.threshold)
        if threshold is not None:
            compare = np.less_equal if rule.direction == "lower" else np.greater_equal
            return np.where(np.isnan(scores), np.nan, compare(scores, threshold))
        if not self.scale:
            return None
        low, high = check_scale(name, scores, rule.scale or UNIT_SCALE)
        return (high - scores if rule.direction == "lower" else scores - low) / (high - low)


def resolve_scoring(
    labels: pd.DataFrame,
    config: Config,
    reference: str | None,
    judges: Iterable[str | None],
    *,
    passing: Sequence[str] = (),
    scale: tuple[float, float] | None = None,
    threshold: float | None = None,
    judge_thresholds: Mapping[str, float] | None = None,
    use_suite_threshold: bool = True,
) -> LabelScoring:
    """Return the rules for `labels`. The suite's apply only if the named columns hold scores."""
    if passing and threshold is not None:
        raise InputError("Give `passing` or `threshold`, not both.")
    named = [name for name in (reference, *judges) if name]
    for value in (judge_thresholds or {}).values():
        build_scoring(threshold=value)  # Validates it.
    has_threshold = threshold is not None or bool(judge_thresholds)
    if (scale or has_threshold) and not all(
        map(pd.api.types.is_numeric_dtype, labels[named].dtypes)
    ):
        raise InputError(
            "`scale` and `threshold` need scores, but the labels are classes. List the classes "
            "that pass in `passing`."
        )
    if any(has_scores(labels[name]) for name in named):
        if threshold is None and use_suite_threshold and not passing:
            threshold = config.suite.threshold
        rules = build_scoring(scale or config.suite.scale, threshold, config.criteria)
    else:
        # Labels of 0 and 1 on a scale of 0 to 1 are verdicts.
        rules = build_scoring(None if scale and tuple(scale) == UNIT_SCALE else scale, threshold)
    scoring = LabelScoring(rules, tuple(passing), judge_thresholds or {})
    # A reference of verdicts can stand beside judges that give scores.
    others = [name for name in named if name not in scoring.judge_thresholds]
    lacks_rule = judge_thresholds and not (passing or rules.has_threshold)
    if lacks_rule and any(has_scores(labels[name]) for name in others):
        raise InputError("`cheap_threshold` needs `threshold` for the other columns' scores.")
    is_mixed = rules.has_threshold or bool(judge_thresholds)
    if is_mixed and reference and holds_verdicts(labels[reference]):
        verdict_columns = [name for name in list_judges(labels) if holds_verdicts(labels[name])]
        return LabelScoring(rules, tuple(passing), scoring.judge_thresholds, verdict_columns)
    return scoring


def map_cheap_threshold(threshold: float | None, *columns: str | None) -> dict[str, float]:
    """Return `threshold` for each of the cheap judge's `columns`, if it is given."""
    if threshold is None:
        return {}
    if not all(columns):
        raise InputError("`cheap_threshold` needs `cheap_judge`.")
    return dict.fromkeys(filter(None, columns), threshold)


def _has_scored_runs(config: Config) -> bool:
    try:
        table = read_suite(config).table
    except InputError:  # Scores need a rule. Any other error recurs when the runs are read with it.
        return True
    return "score" in table and has_scores(table["score"])
