"""Two versions of a judge on the same items: their verdicts or their scores, and what changed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from evalplan.errors import InputError
from evalplan.judges.encoding import FAIL, PASS, VERDICT_NAMES, encode_verdicts
from evalplan.judges.equivalence import (
    DriftDecision,
    DriftDirection,
    EquivalenceTest,
    RateChange,
    ScoreChanges,
)
from evalplan.judges.fitness import Statistics
from evalplan.judges.measurement import (
    StudyContext,
    Yardstick,
    measure_score_errors,
    measure_verdict_errors,
)
from evalplan.judges.power import PowerSetting
from evalplan.judges.sampling import build_sampling_design, encode_clusters
from evalplan.judges.score_levels import restore_units, to_unit_scores
from evalplan.judges.slices import Slice
from evalplan.parameters import Scale, parse_scale
from evalplan.stats.confusion import MISSING, Estimate, SamplingDesign, fit_confusion_posterior
from evalplan.stats.kappa import compute_kappa
from evalplan.stats.paired_rates import PairedDifference, compare_paired_rates
from evalplan.stats.paired_scores import compare_paired_scores
from evalplan.stats.score_moments import ScoreMoments, fit_score_posterior

ROLES = ("old", "new", "reference", "expensive")


class VersionChanges(NamedTuple):
    """The test's outcome. `means` is the change in the pass rate or in the mean score."""

    decision: DriftDecision
    direction: DriftDirection
    means: PairedDifference
    suite_shift: float
    additional_labels: int | None
    specificity: RateChange | None = None
    sensitivity: RateChange | None = None
    scores: ScoreChanges | None = None


@dataclass(frozen=True)
class VersionPair(ABC):
    """Aligned labels by role, on 0–1 with NaN for none. Only "old" and "new" are required."""

    ids: pd.Index
    labels: dict[str, np.ndarray]
    context: StudyContext

    @abstractmethod
    def test_changes(
        self, setting: PowerSetting, catch_tolerance: float, pass_tolerance: float
    ) -> VersionChanges: ...

    @abstractmethod
    def estimate_kappa(self, first: str, second: str) -> Estimate:
        """Return the kappa of two roles on the labelled items that both versions graded."""

    @abstractmethod
    def measure_statistics(self, role: str, is_yardstick: bool) -> Statistics:
        """Return the statistics that `calibrate` would give this version."""

    @abstractmethod
    def list_flipped(self) -> pd.DataFrame: ...

    @property
    def has_reference(self) -> bool:
        return "reference" in self.labels

    @property
    def reference(self) -> np.ndarray:
        return self.labels["reference" if self.has_reference else "old"]

    @cached_property
    def is_paired(self) -> np.ndarray:
        return ~np.isnan(self.labels["old"] + self.labels["new"])

    @cached_property
    def weights(self) -> np.ndarray:
        return self.context.design.compute_weights(~np.isnan(self.reference))

    @property
    def paired_design(self) -> SamplingDesign:
        design = self.context.design
        return replace(design, weights=design.weights * self.is_paired * ~np.isnan(self.reference))

    def _select_flipped(self) -> pd.DataFrame:
        roles = ["reference", "old", "new"] if self.has_reference else ["old", "new"]
        table = pd.DataFrame({"item_id": self.ids} | {role: self.labels[role] for role in roles})
        return table[self.is_paired & (table["old"] != table["new"])].reset_index(drop=True)


class VerdictPair(VersionPair):
    """Two versions that pass or fail each item."""

    def test_changes(
        self, setting: PowerSetting, catch_tolerance: float, pass_tolerance: float
    ) -> VersionChanges:
        test = EquivalenceTest(setting.alpha, self.has_reference)
        specificity, sensitivity = rates = [
            test.decide_rate(self._compare_rates(FAIL, self.reference == FAIL), catch_tolerance),
            test.decide_rate(self._compare_rates(PASS, self.reference == PASS), pass_tolerance),
        ]
        pass_rates = self._compare_rates(PASS, ~np.isnan(self.reference))
        label_count, pass_rate = specificity.items + sensitivity.items, setting.pass_rate
        return VersionChanges(
            decision=test.decide_drift(rates, pass_rates),
            direction=test.classify_direction(rates, pass_rates),
            means=pass_rates,
            suite_shift=pass_rate * sensitivity.change.value
            - (1 - pass_rate) * specificity.change.value,
            additional_labels=test.solve_additional_labels(rates, label_count, setting.power),
            specificity=specificity,
            sensitivity=sensitivity,
        )

    def estimate_kappa(self, first: str, second: str) -> Estimate:
        rows, columns = (_encode(self.labels[role]) for role in (first, second))
        return fit_confusion_posterior(rows, columns, self.paired_design).estimate(compute_kappa)

    def measure_statistics(self, role: str, is_yardstick: bool) -> Statistics:
        yardstick: Yardstick = "itself" if is_yardstick else "reference"
        if "expensive" in self.labels and not is_yardstick:
            yardstick = _encode(self.labels["expensive"])
        reference, verdicts = _encode(self.reference), _encode(self.labels[role])
        return measure_verdict_errors(reference, verdicts, self.context, yardstick).statistics

    def list_flipped(self) -> pd.DataFrame:
        table = self._select_flipped()
        names = np.array([*VERDICT_NAMES, None])  # The last is for the code MISSING, which is -1.
        roles = table.columns[1:]
        return table.assign(**{role: names[_encode(table[role].to_numpy())] for role in roles})

    def _compare_rates(self, verdict: int, is_included: np.ndarray) -> PairedDifference:
        """Compare how often the two versions give `verdict` to the included items."""
        old, new = (1 - np.abs(self.labels[role] - verdict) for role in ("old", "new"))
        clusters = self.context.design.clusters
        return compare_paired_rates(old, new, self.weights * is_included, clusters)


@dataclass(frozen=True)
class ScorePair(VersionPair):
    """Two versions that score each item on `scale`."""

    scale: Scale

    def test_changes(
        self, setting: PowerSetting, catch_tolerance: float, pass_tolerance: float
    ) -> VersionChanges:
        labels = self.labels
        differences = compare_paired_scores(
            labels.get("reference"), labels["old"], labels["new"], self.context.design
        )
        test = EquivalenceTest(setting.alpha, self.has_reference, len(differences))
        # Without a reference, the deviation starts from 0 and includes both versions' randomness.
        error_tolerance = pass_tolerance if self.has_reference else catch_tolerance
        tolerances = pass_tolerance, catch_tolerance, error_tolerance
        rates = list(map(test.decide_rate, differences, tolerances, strict=True))
        changes, means = ScoreChanges(*rates), differences.mean
        reference_mean = np.average(np.nan_to_num(self.reference), weights=self.weights)
        slope_change = np.nan_to_num(changes.slope.change.value)
        return VersionChanges(
            decision=test.decide_drift(rates, means),
            direction=test.classify_score_direction(changes),
            means=means,
            suite_shift=float(means.value + slope_change * (setting.pass_rate - reference_mean)),
            additional_labels=test.solve_additional_labels(rates, means.item_count, setting.power),
            scores=changes,
        )

    def estimate_kappa(self, first: str, second: str) -> Estimate:
        scores = [self.labels[first], self.labels[second]]
        return fit_score_posterior(scores, self.paired_design).estimate(ScoreMoments.compute_kappa)

    def measure_statistics(self, role: str, is_yardstick: bool) -> Statistics:
        yardstick: Yardstick = (
            "itself" if is_yardstick else self.labels.get("expensive", "reference")
        )
        scores = self.labels[role]
        return measure_score_errors(self.reference, scores, self.context, yardstick).statistics

    def list_flipped(self) -> pd.DataFrame:
        """Return the items whose score changed, the largest change first."""
        table = self._select_flipped()
        roles = table.columns[1:]
        table[roles] = restore_units(table[roles].to_numpy(), self.scale)
        order = np.argsort(-(table["new"] - table["old"]).abs().to_numpy(), kind="stable")
        return table.iloc[order].reset_index(drop=True)


def build_version_pair(
    ids: pd.Index,
    inputs: dict[str, np.ndarray],
    subset: Slice | None,
    scale: tuple[float, float] | None,
    regression: float,
) -> VersionPair:
    """Return the pair for the aligned arguments of `drift`."""
    roles = [role for role in ROLES if role in inputs]
    if scale is None:
        codes = encode_verdicts(*(inputs[role] for role in roles))
        columns = [np.where(each == MISSING, np.nan, each) for each in codes]
    else:
        columns = [to_unit_scores(f"`{role}`", inputs[role], parse_scale(scale)) for role in roles]
    labels = dict(zip(roles, columns, strict=True))
    design = build_sampling_design(
        ids,
        ~np.isnan(labels["reference" if "reference" in roles else "old"]),
        weights=inputs.get("weights"),
        clusters=inputs.get("clusters"),
        subset=subset,
    )
    cases = encode_clusters(inputs.get("case_ids"))
    fields = ids, labels, StudyContext(design, regression, cases, inputs.get("systems"))
    pair = VerdictPair(*fields) if scale is None else ScorePair(*fields, parse_scale(scale))
    if not pair.weights[pair.is_paired].any():
        raise InputError("No labelled item has a verdict from both versions.")
    return pair


def _encode(verdicts: np.ndarray) -> np.ndarray:
    return np.nan_to_num(verdicts, nan=MISSING).astype(int)
