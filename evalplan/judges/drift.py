"""Drift between two versions of a judge on the same items."""

from dataclasses import dataclass, field
from decimal import Decimal
from enum import StrEnum, auto
from functools import cached_property

import pandas as pd

from evalplan.config import Config
from evalplan.errors import check_fraction
from evalplan.judges.alignment import ItemValues, align_inputs
from evalplan.judges.equivalence import (
    DriftDecision,
    DriftDirection,
    RateChange,
    ScoreChanges,
)
from evalplan.judges.fitness import Statistics
from evalplan.judges.inputs import compute_judge_price, load_setting, resolve_push_cases
from evalplan.judges.power import COLLAPSE_DROP, JudgedPowerModel, PowerSetting
from evalplan.judges.scoring import LabelScoring
from evalplan.judges.slices import Slice
from evalplan.judges.version_pairs import build_version_pair
from evalplan.parameters import Scale, parse_scale
from evalplan.readers.rules import build_scoring
from evalplan.results import Result
from evalplan.stats.confusion import Estimate

# Failures are rare, so their rate has the wider margin. Both are attainable with 1,000 labels.
DEFAULT_CATCH_TOLERANCE, DEFAULT_PASS_TOLERANCE = 0.15, 0.05
CHANCE_LEVEL_KAPPA = 0.2  # The upper bound of "slight" agreement (Landis and Koch, 1977).


class DriftAction(StrEnum):
    """The next step after a drift check."""

    SWITCH = auto()
    KEEP_OR_RECALIBRATE = auto()
    REPLACE_JUDGE = auto()
    ADD_LABELS = auto()
    ADD_FAILURES = auto()
    ADD_PASSES = auto()
    UNRESOLVABLE = auto()


@dataclass(frozen=True)
class JudgeVersion:
    """One version of the judge. Its powers are computed on first use.

    Attributes:
        name: The name of its Series, if it has a distinct one.
        kappa: Its kappa against the reference, or None without one.
        pass_rate: Its pass rate, or its mean score on 0–1, on the labelled items.
        dollars_per_case: The cost of a case. A new version without rates has the old one's.
        push_cases: The size of the push for which powers are reported.
        statistics: The inputs of the tier rule.
        power_model: Its power at any sample size and drop.
    """

    name: str
    kappa: Estimate | None
    pass_rate: float
    dollars_per_case: Decimal | None
    push_cases: int
    statistics: Statistics = field(repr=False)
    power_model: JudgedPowerModel = field(repr=False)

    @cached_property
    def power(self) -> float:
        """The probability of detecting the target regression."""
        return self.power_model.estimate_power(self.push_cases)

    @cached_property
    def collapse_power(self) -> float:
        """The probability of detecting a drop of 20 points."""
        return self.power_model.estimate_power(self.push_cases, COLLAPSE_DROP)

    @property
    def cases_needed(self) -> int | None:
        """The size of a gate, as in `Fitness.cases_needed`."""
        return self.power_model.cases_needed

    @property
    def is_at_chance(self) -> bool:
        """Whether it is shown to agree with the reference little better than chance."""
        return self.kappa is not None and self.kappa.interval.high < CHANCE_LEVEL_KAPPA


@dataclass(frozen=True, repr=False, eq=False)
class Drift(Result):
    """The result of `drift`.

    Attributes:
        decision: "holds", "drifted" or "undecided".
        direction: How the new version differs, if it drifted.
        has_reference: If False, the old version is the reference, so the new one's power is a
            lower bound.
        specificity: The change in the fraction of the reference's failures that are caught.
        sensitivity: The change in the fraction of the reference's passes that are passed. It and
            `specificity` are None for scores.
        score_changes: For scores, the changes in the mean, the slope and the error.
        scale: The units of the scores, or None for verdicts.
        shift: The change in the pass rate, or in the mean score on 0–1, of the labelled items.
        suite_shift: The change in the reported pass rate that the two rates imply for the suite.
        version_kappa: The kappa between the two versions.
        old: The old version's kappa, power and cost.
        new: The new version's.
        cases: The size of the push for which powers are reported.
        setting: The suite and the goal.
        additional_labels: If undecided, the further labels that would give a decision.
        unpaired: The number of labelled items that lack a verdict from either version.
        flipped: The items on which the versions disagree.

    Example:
        >>> ep.drift(None, [1, 1, 0], [1, 0, 0]).flipped.to_dict("records")
        [{'item_id': 1, 'old': 'pass', 'new': 'fail'}]
    """

    decision: DriftDecision
    direction: DriftDirection | None
    has_reference: bool
    specificity: RateChange | None
    sensitivity: RateChange | None
    score_changes: ScoreChanges | None
    scale: Scale | None
    shift: Estimate
    suite_shift: float | None
    version_kappa: Estimate
    old: JudgeVersion
    new: JudgeVersion
    cases: int
    setting: PowerSetting
    additional_labels: int | None
    unpaired: int
    flipped: pd.DataFrame

    @property
    def action(self) -> DriftAction:
        """The next step."""
        if self.new.is_at_chance:
            return DriftAction.REPLACE_JUDGE
        if self.decision == "holds":
            return DriftAction.SWITCH
        if self.decision == "drifted":
            return DriftAction.KEEP_OR_RECALIBRATE
        if self.specificity and not self.specificity.items:
            return DriftAction.ADD_FAILURES
        if self.sensitivity and not self.sensitivity.items:
            return DriftAction.ADD_PASSES
        return DriftAction.ADD_LABELS if self.additional_labels else DriftAction.UNRESOLVABLE

    @property
    def recommendation(self) -> str:
        """The next step, as the report words it."""
        return self.to_dict()["recommendation"]

    def to_frame(self) -> pd.DataFrame:
        """Return the items on which the versions disagree."""
        return self.flipped.copy()


def drift(
    reference: ItemValues | None,
    old: ItemValues,
    new: ItemValues,
    *,
    catch_tolerance: float = DEFAULT_CATCH_TOLERANCE,
    pass_tolerance: float = DEFAULT_PASS_TOLERANCE,
    weights: ItemValues | None = None,
    clusters: ItemValues | None = None,
    subset: Slice | None = None,
    case_ids: ItemValues | None = None,
    systems: ItemValues | None = None,
    expensive: ItemValues | None = None,
    scale: tuple[float, float] | None = None,
    config: Config | None = None,
    cases: int | None = None,
) -> Drift:
    """Test whether a judge's new version grades the same items as the old one did.

    The decision is "holds" if equivalence tests show that both specificity and sensitivity are
    within their tolerances. Otherwise it is "drifted" if McNemar's test finds a change in either,
    and "undecided" if it does not. With `scale`, the same rule applies to the mean score, the
    slope on the reference, and the standard deviation around that line.

    Args:
        reference: Trusted verdicts, or None to compare the two versions directly.
        old: The old version's verdicts.
        new: The new version's verdicts.
        catch_tolerance: The equivalence margin of specificity, the fraction of failures caught.
            For scores, it is that of the slope and, without `reference`, of the deviation.
        pass_tolerance: The equivalence margin of sensitivity, the fraction of passes passed. For
            scores, it is that of the mean and of the deviation, as a fraction of the scale.
        weights: Sampling weights, as for `agreement`.
        clusters: Names that dependent items share.
        subset: The slice on which `reference` was labelled, from `choose_slice`.
        case_ids: The case that each item answers, which shows how often errors repeat.
        systems: The system that gave each answer, for the test of bias between systems.
        expensive: The expensive judge's verdicts, if the target regression is on its scale.
        scale: The lowest and the highest possible score, if the labels are scores.
        config: The goal, the prices and the suite, for the gate's power. Its `suite.runs` and
            `spend.usage` are read, as by `plan`.
        cases: The size of the push for which powers are reported.

    Returns:
        The decision, the two rates, and each version's kappa, power and cost.

    References:
        Schuirmann (1987), "A comparison of the two one-sided tests procedure and the power
        approach for assessing the equivalence of average bioavailability". McNemar (1947), "Note
        on the sampling error of the difference between correlated proportions or percentages".

    Example:
        >>> labels = ep.read_labels(ep.example_path("labels.csv"))
        >>> result = ep.drift(labels["reference"], labels["small"], labels["small-next"])
        >>> result.decision, result.direction
        ('drifted', 'more lenient')
    """
    check_fraction("catch_tolerance", catch_tolerance)
    check_fraction("pass_tolerance", pass_tolerance)
    raters = {} if reference is None else {"reference": reference, "expensive": expensive}
    sampling = {"weights": weights, "clusters": clusters, "case_ids": case_ids, "systems": systems}
    ids, inputs = align_inputs({"old": old, "new": new}, raters | sampling)
    config = config or Config()
    if scale is not None:
        config = LabelScoring(build_scoring(scale)).match_suite(config)
    pair = build_version_pair(ids, inputs, subset, scale, config.goal.regression)
    setting = load_setting(config)
    cases = resolve_push_cases(cases, config, setting)
    changes = pair.test_changes(setting, catch_tolerance, pass_tolerance)

    names = _get_version_names(old, new)
    old_price, new_price = (compute_judge_price(config, name) for name in names)
    yardstick = expensive if pair.has_reference else old

    def build_version(
        role: str, name: str, is_yardstick: bool, pass_rate: float, price: Decimal | None
    ) -> JudgeVersion:
        statistics = pair.measure_statistics(role, is_yardstick)
        kappa = pair.estimate_kappa("reference", role) if pair.has_reference else None
        model = statistics.build_power_model(setting)
        return JudgeVersion(name, kappa, pass_rate, price, cases, statistics, model)

    means = changes.means
    return Drift(
        decision=changes.decision,
        direction=changes.direction if changes.decision == "drifted" else None,
        has_reference=pair.has_reference,
        specificity=changes.specificity,
        sensitivity=changes.sensitivity,
        score_changes=changes.scores,
        scale=None if scale is None else parse_scale(scale),
        shift=means.estimate(),
        suite_shift=changes.suite_shift if pair.has_reference else None,
        version_kappa=pair.estimate_kappa("old", "new"),
        old=build_version("old", names[0], old is yardstick, means.old, old_price),
        new=build_version("new", names[1], new is yardstick, means.new, new_price or old_price),
        cases=cases,
        setting=setting,
        additional_labels=changes.additional_labels if changes.decision == "undecided" else None,
        unpaired=int(((pair.weights > 0) & ~pair.is_paired).sum()),
        flipped=pair.list_flipped(),
    )


def _get_version_names(old: ItemValues, new: ItemValues) -> tuple[str, str]:
    old_name, new_name = getattr(old, "name", None), getattr(new, "name", None)
    if old_name == new_name or {old_name, new_name} & {None, ""}:
        return "the old version", "the new version"
    return str(old_name), str(new_name)
