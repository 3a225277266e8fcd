"""Calibration of judges against a reference: agreement, tier, power and cost."""

import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalplan.config import Config
from evalplan.errors import InputError, format_list
from evalplan.judges.agreement import (
    MAX_GROUPS,
    Agreement,
    measure_agreement,
    measure_score_agreement,
)
from evalplan.judges.assessment import Fitness, JudgeAssessor
from evalplan.judges.columns import (
    MAX_LISTED_JUDGES,
    find_judge,
    find_reference,
    has_scores,
    holds_verdicts,
    list_judges,
    require_judge,
)
from evalplan.judges.encoding import encode_labels
from evalplan.judges.fitness import Fit, JudgeStatistics
from evalplan.judges.inputs import (
    load_labelled_slice,
    load_setting,
    resolve_push_cases,
)
from evalplan.judges.noise import JudgeNoise
from evalplan.judges.outlook import LabelOutlook
from evalplan.judges.power import PowerSetting
from evalplan.judges.raters import RaterAgreement, find_raters, measure_rater_agreement
from evalplan.judges.record import CalibrationRecord, JudgeRecord, SliceRecord, compute_fingerprint
from evalplan.judges.scoring import LabelScoring, map_cheap_threshold, resolve_scoring
from evalplan.judges.slices import Slice
from evalplan.judges.study import LabelStudy, get_answer_ids
from evalplan.judges.thresholds import ThresholdAdvice, recommend_threshold
from evalplan.parameters import Scale
from evalplan.results import Result
from evalplan.stats.confusion import Estimate, SamplingDesign
from evalplan.stats.kappa import compute_sensitivity, compute_specificity
from evalplan.stats.power import add_churn
from evalplan.tables.sources import Paths


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """The result of `calibrate`.

    Attributes:
        reference: The column of trusted labels.
        judge: The primary judge: the cheap one, or else the expensive one, or else the only one.
        yardstick: The column on whose scale the regression and the flip rate are specified.
        cases: The size of the push for which powers are reported.
        setting: The suite and the goal.
        agreements: Each judge's agreement with the reference.
        fitness: Each judge's tier, power and cost. Empty unless the labels are verdicts, or scores
            with a scale.
        flip_rate_assumed: Whether the flip rate is neither configured nor measured from runs.
        reweighted: Whether the labelled items were post-stratified to remove a selection bias.
        ignored_columns: The columns whose values are not on the reference's scale.
        corrected_run: The corrected pass rate of the run in `observed`.
        record: The record to commit, if a named judge has a fitness.
        scale: The units of the mean score, or None if that is not the metric.
        threshold_advice: If the primary judge's scores became verdicts, its best threshold.
        rater_agreement: If several people labelled the items, their agreement with each other.
        is_suite_ignored: Whether `suite.runs` was left out, because its metric is the pass rate.
        unlabelled_slice_items: The number of the slice's answers that have no reference label.

    Example:
        >>> result = ep.calibrate(ep.example_path("labels.csv"), judge="large")
        >>> result.fitness["large"].fit
        'reported number'
    """

    reference: str
    judge: str | None
    yardstick: str
    cases: int
    setting: PowerSetting
    agreements: dict[str, Agreement]
    fitness: dict[str, Fitness]
    flip_rate_assumed: bool
    reweighted: bool
    ignored_columns: tuple[str, ...]
    corrected_run: Estimate | None = None
    record: CalibrationRecord | None = None
    scale: Scale | None = None
    threshold_advice: ThresholdAdvice | None = None
    rater_agreement: RaterAgreement | None = None
    is_suite_ignored: bool = False
    unlabelled_slice_items: int = 0

    @property
    def fit(self) -> Fit | None:
        """The tier of the primary judge."""
        return self.fitness[self.judge].fit if self.judge in self.fitness else None

    @property
    def label_outlook(self) -> LabelOutlook | None:
        """Whether more labels could change the tier of the primary judge."""
        return self.fitness[self.judge].label_outlook if self.judge in self.fitness else None

    @property
    def recommendation(self) -> str:
        """The advice on the primary judge, as the report words it."""
        return self.to_dict()["recommendation"]

    def correct(self, passed: int, cases: int) -> Estimate:
        """Return the true pass rate of a run in which `judge` passed `passed` of `cases`."""
        if self.judge not in self.fitness:
            raise InputError("A correction needs `judge` or `cheap_judge`, and pass/fail labels.")
        return self.fitness[self.judge].correct(passed, cases)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each judge."""
        data = self.to_dict()
        rows = [
            {"judge": name} | agreement | data["fitness"].get(name, {})
            for name, agreement in data["agreements"].items()
        ]
        return pd.json_normalize(rows, sep="_").drop(columns="groups")


class _JudgeRoles(NamedTuple):
    """The columns to calibrate, `primary` first, and those that are left out."""

    judges: list[str]
    primary: str | None
    yardstick: str | None
    ignored: list[str]


def calibrate(
    labels: Paths | pd.DataFrame | None = None,
    config: Config | None = None,
    *,
    reference: str | None = None,
    judge: str | None = None,
    cheap_judge: str | None = None,
    cases: int | None = None,
    subset: Slice | None = None,
    passing: Sequence[str] = (),
    scale: tuple[float, float] | None = None,
    threshold: float | None = None,
    cheap_threshold: float | None = None,
    raters: Sequence[str] = (),
    scheme: str | None = None,
    observed: tuple[int, int] | None = None,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> Calibration:
    """Decide whether each judge is fit for the reported number, a gate, a smoke test or nothing.

    Args:
        labels: A labels file or table. The default is the file `judge.labels` of `config`.
        config: The goal, the prices, the default judges and the suite. Its `suite.runs` and
            `spend.usage` are read, as by `plan`.
        reference: The column of trusted labels. The default is `human`, or else `reference`.
        judge: The expensive judge's column, named after its model version.
        cheap_judge: The cheap judge's column.
        cases: The size of a push. The default is `levers.push_cases`, or else 100.
        subset: The slice on which the reference was labelled. If `labels` is a sheet from
            `evalplan slice`, the default is the manifest beside it.
        passing: The classes or scores that count as a pass.
        scale: The lowest and the highest possible score, which makes the metric the mean score.
            The default is `suite.scale`.
        threshold: The lowest score that passes, which makes the metric the pass rate. The default
            is `suite.threshold`, unless `scheme` is given.
        cheap_threshold: The cheap judge's own threshold, if it differs.
        raters: The columns that each hold one person's labels. The default is those named like
            `annotator1`, `rater_2` or `human_anna`.
        scheme: "unweighted", "linear" or "quadratic". The default is "quadratic" for scores with a
            scale, and otherwise "unweighted".
        observed: The passes and the cases of another run, whose pass rate to correct.
        where: Column values that the rows must have.
        columns: The file's name for each of evalplan's columns, where they differ.

    Returns:
        Each judge's agreement and, for verdicts or scores, its tier, power and cost.

    References:
        Youden (1950), "Index for rating diagnostic tests". Rogan and Gladen (1978), "Estimating
        prevalence from the results of a screening test".

    Example:
        >>> result = ep.calibrate(ep.example_path("labels.csv"), judge="large", cheap_judge="small")
        >>> result.judge, result.fit
        ('small', 'gate')
    """
    config = config or Config()
    table, subset = load_labelled_slice(labels, config, where, columns, subset)
    reference = _require_reference(table, reference)
    if labels is None:  # The configured labels must cover the configured cheap judge.
        cheap_judge = cheap_judge or config.judge.cheap_model
    expensive, cheap = _find_named_judges(table, reference, judge, cheap_judge, config)
    scoring = resolve_scoring(
        table,
        config,
        reference,
        [expensive, cheap] if expensive or cheap or threshold is None else list_judges(table),
        passing=passing,
        scale=scale,
        threshold=threshold,
        judge_thresholds=map_cheap_threshold(cheap_threshold, cheap),
        use_suite_threshold=scheme is None,
    )
    # The suite's flip rate and regression are on the scale of the judge that grades it now.
    is_in_use = bool(cheap) or judge in (None, config.judge.model)
    roles = _assign_roles(table, scoring, reference, expensive, cheap, is_in_use)
    table = table.drop(columns=roles.ignored)
    if scheme is None:
        _check_comparable(table, scoring, reference, roles.primary)
    study = LabelStudy(scoring.convert(table), reference, roles.judges, subset, scoring.scale)
    agreements = _measure_agreements(study, scheme)

    config = config.replace(judge=config.judge.replace(model=judge, cheap_model=cheap_judge))
    has_tiers = bool(scoring.scale or agreements[roles.judges[0]].sensitivity)
    has_runs = bool(config.suite.runs)
    # Without a power analysis, the runs are not read.
    config = (
        scoring.match_suite(config)
        if has_tiers
        else config.replace(suite=config.suite.replace(runs=()))
    )
    setting = load_setting(config)
    cases = resolve_push_cases(cases, config, setting)
    fitness, threshold_advice, answers = {}, None, study
    if has_tiers:
        answers = replace(study, labels=scoring.combine_criteria(study.labels))
        assessor = JudgeAssessor(answers, roles.yardstick, config)
        setting = _raise_assumed_flip_rate(setting, assessor)
        fitness = {name: assessor.assess_judge(name, setting, cases) for name in roles.judges}
        threshold_advice = _tune_threshold(table, scoring, roles.primary, assessor, setting)

    result = Calibration(
        reference=reference,
        judge=roles.primary,
        yardstick=roles.yardstick or reference,
        cases=cases,
        setting=setting,
        agreements=agreements,
        fitness=fitness,
        flip_rate_assumed=_is_flip_rate_assumed(config),
        reweighted=study.is_reweighted,
        ignored_columns=tuple(roles.ignored),
        scale=scoring.scale,
        threshold_advice=threshold_advice,
        rater_agreement=_measure_raters(study, raters, scheme),
        is_suite_ignored=has_tiers and has_runs and not config.suite.runs,
        unlabelled_slice_items=(
            int((~answers.is_labelled & (answers.design.weights > 0)).sum()) if subset else 0
        ),
    )
    return replace(
        result,
        corrected_run=result.correct(*observed) if observed else None,
        record=_build_record(result, table, config, where or {}, columns or {}, scoring),
    )


def _require_reference(labels: pd.DataFrame, name: str | None) -> str:
    if (reference := find_reference(labels, name)) is None:
        judges = format_list(list_judges(labels), MAX_LISTED_JUDGES)
        raise InputError(
            f"No column is called human or reference. Set `reference` to one of {judges}."
        )
    return reference


def _list_overlapping_judges(labels: pd.DataFrame, reference: str) -> list[str]:
    overlaps = labels[labels[reference].notna()].drop(columns=reference).notna().any()
    if not (judges := [name for name in list_judges(labels) if overlaps.get(name)]):
        raise InputError(f"No item has both a label from {reference} and another judge's verdict.")
    return judges


def _find_named_judges(
    labels: pd.DataFrame, reference: str, judge: str | None, cheap_judge: str | None, config: Config
) -> tuple[str | None, str | None]:
    """Return the columns of the expensive judge and of the cheap one."""
    for name in filter(None, (judge, cheap_judge)):
        require_judge(labels, name)
    candidates = labels[_list_overlapping_judges(labels, reference)]
    return (
        find_judge(candidates, judge or config.judge.model),
        find_judge(candidates, cheap_judge or config.judge.cheap_model),
    )


def _assign_roles(
    labels: pd.DataFrame,
    scoring: LabelScoring,
    reference: str,
    expensive: str | None,
    cheap: str | None,
    is_in_use: bool,
) -> _JudgeRoles:
    judges = _list_overlapping_judges(labels, reference)
    ignored = scoring.find_unrelated_columns(labels, [reference, expensive, cheap])
    if set(judges) <= set(ignored):  # The only candidates are on another scale, so they are judges.
        ignored = [name for name in ignored if name not in judges]
    judges = [name for name in judges if name not in ignored]
    primary = cheap or expensive or (judges[0] if len(judges) == 1 else None)
    judges.sort(key=lambda name: (name != primary, name != expensive))
    return _JudgeRoles(judges, primary, expensive if is_in_use else None, ignored)


def _check_comparable(
    labels: pd.DataFrame, scoring: LabelScoring, reference: str, judge: str | None
) -> None:
    has_rule = scoring.is_binarized or scoring.scale
    if judge and not has_rule and holds_verdicts(labels[reference]) and has_scores(labels[judge]):
        raise InputError(
            f"{reference} has verdicts, and {judge} has scores. Give the lowest score that passes, "
            f"as in `threshold={labels[judge].median():g}`. The report recommends the best one."
        )


def _measure_agreements(study: LabelStudy, scheme: str | None) -> dict[str, Agreement]:
    groups = {
        name: values.to_numpy()
        for name, values in study.labels.filter(["category", "criterion"]).items()
        if values.nunique() < MAX_GROUPS
    }
    columns = [study.labels[name].to_numpy() for name in (study.reference, *study.judges)]
    if scale := study.scale:
        return {
            name: measure_score_agreement(
                np.array([columns[0], scores]), scale, study.design, groups, scheme=scheme
            )
            for name, scores in zip(study.judges, columns[1:], strict=True)
        }
    encoded = encode_labels(*columns)
    reference, *judges = encoded.columns
    return {
        name: measure_agreement(
            replace(encoded, columns=[reference, verdicts]),
            study.design,
            groups,
            scheme=scheme or "unweighted",
        )
        for name, verdicts in zip(study.judges, judges, strict=True)
    }


def _measure_raters(
    study: LabelStudy, names: Sequence[str], scheme: str | None
) -> RaterAgreement | None:
    def measure(first: np.ndarray, second: np.ndarray, design: SamplingDesign) -> Agreement:
        if study.scale:
            scores = np.array([first, second])
            return measure_score_agreement(scores, study.scale, design, {}, scheme=scheme)
        encoded = encode_labels(first, second)
        return measure_agreement(encoded, design, {}, scheme=scheme or "unweighted")

    if len(raters := find_raters(study.labels, names)) < 2:
        return None
    return measure_rater_agreement(study.labels, raters, study.judges, study.design, measure)


def _tune_threshold(
    labels: pd.DataFrame,
    scoring: LabelScoring,
    judge: str | None,
    assessor: JudgeAssessor,
    setting: PowerSetting,
) -> ThresholdAdvice | None:
    """The yardstick's threshold defines the metric, so only another judge's can be tuned."""
    if judge is None or judge == assessor.yardstick:
        return None
    if (current := scoring.get_threshold(labels, judge)) is None:
        return None
    # An answer passes if its lowest score does.
    scores = labels[judge].to_numpy()
    if "criterion" in labels:
        groups = labels[judge].groupby(get_answer_ids(labels), sort=False)
        scores = groups.min(skipna=False).to_numpy()
    return recommend_threshold(
        assessor.columns[assessor.study.reference],
        scores,
        assessor.study.design,
        setting,
        current=current,
        yardstick=assessor.columns.get(assessor.yardstick or ""),
    )


def _is_flip_rate_assumed(config: Config) -> bool:
    return not (config.suite.runs or "flip_rate" in config.suite.model_fields_set)


def _raise_assumed_flip_rate(setting: PowerSetting, assessor: JudgeAssessor) -> PowerSetting:
    """Return `setting` with a default flip rate raised to that of the yardstick's own errors."""
    config = assessor.config
    if assessor.yardstick is None or not _is_flip_rate_assumed(config):
        return setting
    statistics = assessor.measure_errors(assessor.yardstick).statistics
    if not isinstance(statistics, JudgeStatistics):
        return setting
    noise = JudgeNoise(statistics.counts)
    flip_rate = add_churn(noise.estimate_yardstick_flip_rate(setting.pass_rate), config.goal.churn)
    return replace(setting, flip_rate=max(setting.flip_rate, flip_rate))


def _build_record(
    result: Calibration,
    labels: pd.DataFrame,
    config: Config,
    where: Mapping[str, str],
    columns: Mapping[str, str],
    scoring: LabelScoring,
) -> CalibrationRecord | None:
    judge = config.judge
    model_columns = {
        model: column
        for model in (judge.model, judge.cheap_model)
        if model and (column := find_judge(labels, model)) in result.fitness
    }
    if not model_columns:
        return None
    judges = {
        model: _build_judge_record(
            result.fitness[column],
            result.agreements[column],
            # With `passing`, the record lists the labels that pass.
            scoring.judge_thresholds.get(column)
            if scoring.passing
            else scoring.get_threshold(labels, column),
        )
        for model, column in model_columns.items()
    }
    uses_scores = scoring.scale or any(each.threshold is not None for each in judges.values())
    return CalibrationRecord(
        format="evalplan calibration",
        version=2 if uses_scores else 1,
        date=datetime.date.today(),
        judge=judge.model,
        cheap_judge=judge.cheap_model if judge.cheap_model in model_columns else None,
        rubric_version=judge.rubric_version,
        slice=SliceRecord(
            fingerprint=compute_fingerprint(labels, result.reference, list(model_columns.values())),
            items=int(labels[result.reference].notna().sum()),
            reference=result.reference,
            where={name: str(value) for name, value in where.items()},
            columns=dict(columns),
            passing=list(map(str, scoring.passing)),
            scale=scoring.scale,
        ),
        judges=judges,
    )


def _build_judge_record(
    fitness: Fitness, agreement: Agreement, threshold: float | None
) -> JudgeRecord:
    def round_estimate(value: float) -> float | None:
        return None if math.isnan(value) else round(value, 4)

    proportions = fitness.confusion.proportions if fitness.confusion else np.full((2, 2), np.nan)
    return JudgeRecord(
        fit=fitness.fit,
        kappa=round_estimate(agreement.kappa),
        interval=(round(agreement.interval.low, 3), round(agreement.interval.high, 3)),
        sensitivity=round_estimate(float(compute_sensitivity(proportions))),
        specificity=round_estimate(float(compute_specificity(proportions))),
        statistics=fitness.statistics,
        threshold=threshold,
    )
