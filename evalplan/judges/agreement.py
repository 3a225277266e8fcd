"""The agreement of a judge with a reference."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from evalplan.errors import InputError
from evalplan.judges.alignment import ItemValues, align_inputs
from evalplan.judges.encoding import FAIL, EncodedLabels, build_scale_levels, encode_labels
from evalplan.judges.sampling import build_sampling_design
from evalplan.judges.score_levels import restore_units, round_scores, to_unit_scores
from evalplan.judges.slices import Slice
from evalplan.parameters import Scale, parse_scale
from evalplan.results import Result
from evalplan.stats.confusion import (
    MISSING,
    ConfusionPosterior,
    Estimate,
    SamplingDesign,
    fit_confusion_posterior,
)
from evalplan.stats.intervals import Interval, wilson_interval
from evalplan.stats.kappa import (
    build_agreement_weights,
    compute_ac1,
    compute_ac1_variance,
    compute_kappa,
    compute_kappa_variance,
    compute_pass_rate_shift,
    compute_raw_agreement,
    compute_sensitivity,
    compute_specificity,
)
from evalplan.stats.score_moments import ScoreMoments, fit_score_posterior

MAX_GROUPS = 200  # Each group has its own posterior, and a longer table is unreadable.
MIN_CLUSTERS = 10  # With fewer, the cluster bootstrap undercovers.
BLIND_SPOT_SPECIFICITY = 0.5  # Below it, the judge misses most failures.
# An AC1 that is high, and this far above kappa, means that one dominant label depresses kappa.
IMBALANCE_MIN_AC1, IMBALANCE_MIN_GAP = 0.6, 0.15


@dataclass(frozen=True)
class GroupAgreement:
    """The agreement among the items whose `column` has the value `name`.

    `failures` counts the reference's failures. It, `specificity` and `sensitivity` are None unless
    the labels are pass or fail.
    """

    column: str
    name: str
    items: int
    kappa: Estimate
    agreement: float
    failures: int | None
    specificity: Estimate | None
    sensitivity: Estimate | None


@dataclass(frozen=True, repr=False, eq=False)
class Agreement(Result):
    """The result of `agreement`. All intervals are 95% intervals.

    Attributes:
        kappa: Cohen's kappa, or NaN if both judges gave every item the same label.
        interval: The interval of `kappa`.
        scheme: The weighting of `kappa` and `ac1`.
        items: The number of items that have both labels.
        missing_verdicts: The number of items without the judge's label.
        missing_references: The number of other items without the reference's label.
        agreement: The fraction of items whose two labels are equal.
        ac1: Gwet's AC1, or AC2 with a weighted `scheme`.
        kappa_standard_error: The large-sample standard error; None with weights or clusters.
        ac1_standard_error: The same for `ac1`.
        levels: The labels, in the order of `confusion`.
        confusion: Unweighted counts, with the reference's labels as rows.
        sensitivity: The fraction of the reference's passes that the judge passes.
        specificity: The fraction of the reference's failures that the judge fails.
        shift: The judge's pass rate minus the reference's. It and the two rates above are None
            unless the labels are pass or fail.
        clusters: The number of clusters, or None if the items are independent.
        weighted: Whether the items have unequal weights.
        groups: The breakdown by the columns of `by`.
        is_rounded: Whether scores were rounded to `levels` for `agreement`, `ac1` and `confusion`.
            `kappa` is always that of the scores as given.

    Example:
        >>> ep.agreement([1, 1, 0, 0], [1, 1, 1, 0]).confusion.tolist()
        [[1, 0], [1, 2]]
    """

    kappa: float
    interval: Interval
    scheme: str
    items: int
    missing_verdicts: int
    missing_references: int
    agreement: Estimate
    ac1: Estimate
    kappa_standard_error: float | None
    ac1_standard_error: float | None
    levels: tuple[str, ...]
    confusion: np.ndarray
    sensitivity: Estimate | None
    specificity: Estimate | None
    shift: Estimate | None
    clusters: int | None
    weighted: bool
    groups: tuple[GroupAgreement, ...] = ()
    is_rounded: bool = False

    @property
    def blind_spots(self) -> list[str]:
        """The names of the groups in which the judge is shown to miss most failures."""
        return [
            group.name
            for group in self.groups
            if group.specificity and group.specificity.interval.high < BLIND_SPOT_SPECIFICITY
        ]

    @property
    def has_few_clusters(self) -> bool:
        """Whether there are too few clusters for the intervals to reach their coverage."""
        return self.clusters is not None and self.clusters < MIN_CLUSTERS

    @property
    def is_imbalanced(self) -> bool:
        """Whether one dominant label makes kappa understate the agreement."""
        ac1 = self.ac1.value
        has_gap = ac1 > IMBALANCE_MIN_AC1 and ac1 - self.kappa > IMBALANCE_MIN_GAP
        return has_gap and self.scheme == "unweighted"  # AC2 is high even at chance.


def agreement(
    a: ItemValues,
    b: ItemValues,
    weights: ItemValues | None = None,
    subset: Slice | None = None,
    *,
    clusters: ItemValues | None = None,
    by: pd.DataFrame | pd.Series | None = None,
    scheme: str | None = None,
    levels: Sequence[Any] | None = None,
    scale: tuple[float, float] | None = None,
) -> Agreement:
    """Estimate Cohen's kappa between a judge and a reference, with a 95% interval.

    Series are matched by item id, and other sequences by position. None or NaN is no verdict.

    Args:
        a: The judge's labels.
        b: The reference's labels.
        weights: Sampling weights. Only their ratios matter.
        subset: The slice on which `b` was labelled, from `choose_slice`.
        clusters: Names that dependent items share, such as the question that they answer.
        by: Columns, such as category and criterion, by which to break the result down.
        scheme: "unweighted", or "linear" or "quadratic" for the weighted kappa of ordinal labels.
            The default is "quadratic" with `scale`, and otherwise "unweighted".
        levels: Every label, in order. Numeric labels need none: their differences are distances.
        scale: The lowest and the highest possible score. The scores may then be continuous.

    Returns:
        Kappa and its interval, with Gwet's AC1 and, for verdicts, sensitivity and specificity.

    References:
        Cohen (1960), "A coefficient of agreement for nominal scales". Cohen (1968), "Weighted
        kappa". Gwet (2008), "Computing inter-rater reliability and its variance in the presence
        of high agreement". Rubin (1981), "The Bayesian bootstrap". Lin (1989), "A concordance
        correlation coefficient to evaluate reproducibility".

    Example:
        >>> labels = ep.read_labels(ep.example_path("labels.csv"))
        >>> result = ep.agreement(labels["small"], labels["reference"])
        >>> round(result.kappa, 2), round(result.specificity.value, 2)
        (0.72, 0.74)
    """
    breakdown = {} if by is None else {f"by {name}": x for name, x in pd.DataFrame(by).items()}
    optional = {"weights": weights, "clusters": clusters} | breakdown
    ids, inputs = align_inputs({"a": a, "b": b}, optional)
    groups = {name.removeprefix("by "): inputs[name] for name in breakdown}
    build_design = partial(
        build_sampling_design,
        ids,
        weights=inputs.get("weights"),
        clusters=inputs.get("clusters"),
        subset=subset,
    )
    if scale is not None:
        scale = parse_scale(scale)
        scores = np.array([to_unit_scores(f"`{name}`", inputs[name], scale) for name in "ba"])
        design = build_design(~np.isnan(scores).any(axis=0))
        return measure_score_agreement(scores, scale, design, groups, scheme=scheme)
    encoded = encode_labels(inputs["b"], inputs["a"], levels=levels)
    design = build_design(np.min(encoded.columns, axis=0) != MISSING)
    return measure_agreement(
        encoded, design, groups, scheme=scheme or "unweighted", is_ordered=levels is not None
    )


def measure_score_agreement(
    scores: np.ndarray,
    scale: Scale,
    design: SamplingDesign,
    groups: Mapping[str, np.ndarray],
    *,
    scheme: str | None = None,
) -> Agreement:
    """Return the agreement of two rows of scores on 0–1, of which the first is the reference."""
    if scheme not in (None, "quadratic"):  # These schemes need the scores as they are, as levels.
        values = restore_units(scores, scale)
        encoded = encode_labels(*values, levels=build_scale_levels(scale, values))
        return measure_agreement(encoded, design, groups, scheme=scheme or "")

    def estimate_kappa(rows: np.ndarray | slice, sample: SamplingDesign) -> Estimate:
        posterior = fit_score_posterior(list(scores[:, rows]), sample)
        return posterior.estimate(ScoreMoments.compute_kappa)

    encoded = round_scores(scores, scale)
    result = measure_agreement(encoded, design, {}, scheme="quadratic")
    is_used = ~np.isnan(scores).any(axis=0) & (design.weights > 0)
    kappa, weights = estimate_kappa(slice(None), design), design.compute_weights(is_used)
    if result.clusters:  # The interval is never narrower than that of independent items.
        kappa = _widen_interval(kappa, estimate_kappa(slice(None), replace(design, clusters=None)))
    is_rounded = not np.isin(restore_units(scores[:, is_used], scale), encoded.levels).all()
    is_equal = np.equal(*encoded.columns)
    return replace(
        result,
        kappa=kappa.value,
        interval=kappa.interval,
        kappa_standard_error=None if is_rounded else result.kappa_standard_error,
        is_rounded=is_rounded,
        groups=tuple(
            GroupAgreement(
                column=column,
                name=name,
                items=len(rows),
                kappa=estimate_kappa(rows, design.take_subgroup(rows, is_used)),
                agreement=float(np.average(is_equal[rows], weights=weights[rows])),
                failures=None,
                specificity=None,
                sensitivity=None,
            )
            for column, values in groups.items()
            for name, rows in _split_groups(column, values, is_used)
        ),
    )


def measure_agreement(
    encoded: EncodedLabels,
    design: SamplingDesign,
    groups: Mapping[str, np.ndarray],
    *,
    scheme: str = "unweighted",
    is_ordered: bool = False,
) -> Agreement:
    """Return the agreement of the second column of `encoded` with the first, the reference."""
    pair = _LabelPair(encoded, design, _build_level_weights(encoded, scheme, is_ordered))
    reference, verdicts = encoded.columns
    is_used, confusion = pair.is_used, pair.fit_posterior()
    item_count = int(is_used.sum())
    cluster_count = item_count if design.clusters is None else len(set(design.clusters[is_used]))
    is_clustered = cluster_count < item_count
    is_weighted = bool(np.ptp(design.compute_weights(is_used)[is_used]) > 0)

    kappa = pair.estimate_kappa(confusion)
    if is_clustered:  # The interval is never narrower than that of independent items.
        independent = replace(pair, design=replace(design, clusters=None))
        kappa = _widen_interval(kappa, pair.estimate_kappa(independent.fit_posterior()))
    raw_agreement = confusion.estimate(compute_raw_agreement)
    kappa_error = ac1_error = None
    if not is_clustered and not is_weighted:
        interval = wilson_interval(round(raw_agreement.value * item_count), item_count)
        raw_agreement = replace(raw_agreement, interval=interval)
        kappa_error, ac1_error = (
            math.sqrt(compute_variance(confusion.proportions, pair.level_weights) / item_count)
            for compute_variance in (compute_kappa_variance, compute_ac1_variance)
        )

    # Items outside a chosen slice are not expected to have labels.
    is_expected = (design.weights > 0) | (design.strata is None)
    has_verdict = verdicts != MISSING
    return Agreement(
        kappa=kappa.value,
        interval=kappa.interval,
        scheme=scheme,
        items=item_count,
        missing_verdicts=int((is_expected & ~has_verdict).sum()),
        missing_references=int((is_expected & has_verdict & (reference == MISSING)).sum()),
        agreement=raw_agreement,
        ac1=confusion.estimate(partial(compute_ac1, weights=pair.level_weights)),
        kappa_standard_error=kappa_error,
        ac1_standard_error=ac1_error,
        levels=encoded.level_names,
        confusion=pair.count_items(),
        sensitivity=pair.estimate_rate(confusion, compute_sensitivity),
        specificity=pair.estimate_rate(confusion, compute_specificity),
        shift=pair.estimate_rate(confusion, compute_pass_rate_shift),
        clusters=cluster_count if is_clustered else None,
        weighted=is_weighted,
        groups=tuple(
            group for column, values in groups.items() for group in pair.break_down(column, values)
        ),
    )


def _widen_interval(estimate: Estimate, other: Estimate) -> Estimate:
    ends = *estimate.interval, *other.interval
    return replace(estimate, interval=Interval(min(ends), max(ends)))


def _split_groups(
    column: str, values: np.ndarray, is_used: np.ndarray
) -> list[tuple[str, np.ndarray]]:
    used_rows = np.flatnonzero(is_used)
    names = pd.Series(values[used_rows], dtype=object).fillna("(none)").astype(str)
    if names.nunique() > MAX_GROUPS:
        raise InputError(
            f"{column} has {names.nunique():,} values, and `by` takes at most {MAX_GROUPS}."
        )
    return [(str(name), used_rows[rows]) for name, rows in names.groupby(names).indices.items()]


def _build_level_weights(encoded: EncodedLabels, scheme: str, is_ordered: bool) -> np.ndarray:
    is_text = isinstance(encoded.levels[0], str)
    scores = np.arange(len(encoded.levels)) if is_text else np.array(encoded.levels)
    weights = build_agreement_weights(scores, scheme)
    if is_text and scheme != "unweighted" and not is_ordered:
        raise InputError(f"A {scheme} kappa needs numbers, or the labels in order in `levels`.")
    return weights


@dataclass(frozen=True)
class _LabelPair:
    """The reference's labels and one judge's, with the agreement weights of their levels."""

    encoded: EncodedLabels
    design: SamplingDesign
    level_weights: np.ndarray

    @property
    def is_used(self) -> np.ndarray:
        reference, verdicts = self.encoded.columns
        return (reference != MISSING) & (verdicts != MISSING) & (self.design.weights > 0)

    def count_items(self) -> np.ndarray:
        reference, verdicts = self.encoded.columns
        level_count = len(self.encoded.levels)
        cells = (reference * level_count + verdicts)[self.is_used]
        return np.bincount(cells, minlength=level_count**2).reshape(level_count, level_count)

    def fit_posterior(self) -> ConfusionPosterior:
        reference, verdicts = self.encoded.columns
        level_count = len(self.encoded.levels)
        return fit_confusion_posterior(reference, verdicts, self.design, (level_count, level_count))

    def estimate_kappa(self, confusion: ConfusionPosterior) -> Estimate:
        return confusion.estimate(partial(compute_kappa, weights=self.level_weights))

    def estimate_rate(
        self, confusion: ConfusionPosterior, statistic: Callable[[np.ndarray], np.ndarray]
    ) -> Estimate | None:
        return confusion.estimate(statistic) if self.encoded.is_pass_fail else None

    def break_down(self, column: str, values: np.ndarray) -> list[GroupAgreement]:
        groups = _split_groups(column, values, self.is_used)
        return [self._measure_group(column, name, rows) for name, rows in groups]

    def _measure_group(self, column: str, name: str, rows: np.ndarray) -> GroupAgreement:
        encoded = replace(self.encoded, columns=[codes[rows] for codes in self.encoded.columns])
        group = replace(self, encoded=encoded, design=self.design.take_subgroup(rows, self.is_used))
        confusion = group.fit_posterior()
        return GroupAgreement(
            column=column,
            name=name,
            items=len(rows),
            kappa=self.estimate_kappa(confusion),
            agreement=float(compute_raw_agreement(confusion.proportions)),
            failures=int((encoded.columns[0] == FAIL).sum()) if encoded.is_pass_fail else None,
            specificity=self.estimate_rate(confusion, compute_specificity),
            sensitivity=self.estimate_rate(confusion, compute_sensitivity),
        )
