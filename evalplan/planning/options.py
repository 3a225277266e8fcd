"""The ways to run a push, each with its power, cost and wait; and the choice among them."""

import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, NamedTuple

import pandas as pd

from evalplan.costs.forecast import count_pushes_per_week
from evalplan.costs.prices import to_decimal
from evalplan.planning.pricing import PushPricer
from evalplan.regression.designs import SingleWaveDesign, tabulate_endings
from evalplan.regression.power import PowerModel, StratifiedPowerModel
from evalplan.regression.verdict import compute_quantile

FIXED, SEQUENTIAL, TWO_STAGE = "fixed subset", "sequential gate", "two stages"
CHEAP = "cheap judge"
"""The design's name for a fixed subset that the cheap judge grades."""
Tier = Literal["gate", "smoke test"]
Limit = Literal["wait", "budget"]
MAX_RELATIVE_COST = 0.85
"""Another design must cost at most this fraction of a fixed subset, the simplest one to run."""
MIN_POWER_ADVANTAGE = 0.02
"""Among smoke tests, another design must have this much more power than the fixed subset."""


class AddedTrials(NamedTuple):
    """Trials that a rule adds to each push, named as the columns of a design's endings."""

    trial_count: float = 0
    cases: float = 0
    cost: float = 0
    seconds: float = 0


@dataclass(frozen=True)
class Option:
    """One design with one judge. Each field that ends in 95 is a 95th percentile over pushes.

    Attributes:
        power: The probability of detecting the configured drop.
        regression: That drop on the scale of `judge`, which is what the design tests for.
        cases: The mean number of distinct cases.
        trial_count: The mean number of trials, with repeats.
        rule_trial_count: How many of those are for must-pass cases and limits.
        dollars_per_week: The pushes and the nightly runs.
        breaks: The limit that the option exceeds, or None.
    """

    design: str
    judge: str | None
    tier: Tier
    power: float
    regression: float
    cases: float
    cases_95: int
    trial_count: float
    trial_count_95: int
    rule_trial_count: float
    waves: float
    dollars_per_push: Decimal | None
    dollars_per_push_95: Decimal | None
    dollars_per_week: Decimal | None
    seconds: float | None
    seconds_95: float | None
    breaks: Limit | None

    @property
    def sample_size(self) -> int:
        """The trials for the whole suite's test. For a fixed subset, the size to give `select`."""
        return round(self.trial_count - self.rule_trial_count)


@dataclass(frozen=True)
class OptionBuilder:
    """Builds the options of one judge.

    Attributes:
        model: The power of one wave under this judge.
        pricer: This judge's prices.
        judge: Its name.
        regression: The target drop on its scale.
        can_gate: False if its calibration limits it to smoke tests, whatever the power.
        must_pass: One trial of each must-pass case.
    """

    model: PowerModel
    pricer: PushPricer
    judge: str | None
    regression: float
    can_gate: bool
    must_pass: AddedTrials

    def build_option(
        self,
        design: str,
        power: float,
        endings: pd.DataFrame,
        *,
        confirmed: float = 0,
        limits: AddedTrials | None = None,
    ) -> Option:
        """Return the option for a design that ends as in `OperatingCharacteristics.endings`."""
        pricer, config = self.pricer, self.pricer.graph.config
        probability = endings["probability"].to_numpy()
        sample_size = float(probability @ endings["trial_count"].to_numpy())
        if sample_size and (limits or self.must_pass.cases):
            endings = self._add_rule_trials(endings, limits or AddedTrials())
        sizes = {name: endings[name].to_numpy() for name in ("cases", "trial_count", "cost")}
        mean = {name: round(float(probability @ each), 1) for name, each in sizes.items()}
        high = {name: round(compute_quantile(each, probability), 1) for name, each in sizes.items()}
        push = pricer.price_push(mean["cost"], confirmed=confirmed)
        pushes = count_pushes_per_week(config)
        week = None if push is None else push * pushes + pricer.nightly_dollars
        waits = [
            pricer.estimate_seconds(
                row["trial_count"], row["waves"], row.get("seconds"), confirmed=confirmed
            )
            for row in endings.to_dict("records")
        ]
        seconds_95 = None if None in waits else compute_quantile(waits, probability)
        return Option(
            design=design,
            judge=self.judge,
            tier="gate" if self.can_gate and power >= config.goal.power else "smoke test",
            power=float(power),
            regression=self.regression,
            cases=mean["cases"],
            cases_95=int(high["cases"]),
            trial_count=mean["trial_count"],
            trial_count_95=int(high["trial_count"]),
            rule_trial_count=round(mean["trial_count"] - round(sample_size, 1), 1),
            waves=float(probability @ endings["waves"].to_numpy()) + bool(confirmed),
            dollars_per_push=push,
            dollars_per_push_95=pricer.price_push(high["cost"], confirmed=confirmed),
            dollars_per_week=week,
            seconds=None if None in waits else float(probability @ waits),
            seconds_95=seconds_95,
            breaks=self._find_broken_limit(seconds_95, week),
        )

    def build_single_wave(self, trial_count: int, power: float | None = None) -> Option:
        """Return a fixed subset of this size. Its power is estimated unless it is given."""
        if power is None:
            power = self.model.estimate_power(trial_count) if trial_count else 0
        model = getattr(self.model, "suite_model", self.model)
        if isinstance(model, StratifiedPowerModel) and trial_count >= model.min_trial_count:
            endings = tabulate_endings(SingleWaveDesign(model, trial_count), model.design.baseline)
        else:
            endings = self._tabulate_random_subset(trial_count)
        return self.build_option(CHEAP if self.pricer.is_cheap else FIXED, power, endings)

    def build_two_stages(self, case_count: int, power: float, confirmed: float) -> Option:
        endings = self._tabulate_random_subset(case_count)
        return self.build_option(TWO_STAGE, power, endings, confirmed=confirmed)

    def build_fixed_subset(self) -> Option:
        """Return the smallest one-wave gate if it fits, or else the largest wave that does."""
        return self.build_single_wave(self.find_largest(self.model.useful_trial_count)[0])

    def find_largest(self, max_trial_count: int) -> tuple[int, Limit | None]:
        """Return the largest single wave that fits, or 0, and the limit that it reaches, if any."""

        def find_limit(trial_count: int) -> Limit | None:
            return self.build_single_wave(trial_count, 0).breaks

        if not find_limit(max_trial_count):
            return max_trial_count, None
        count = bisect.bisect_left(
            range(1, max_trial_count), True, key=lambda each: bool(find_limit(each))
        )
        return count * (count >= self.model.min_trial_count), find_limit(count + 1)

    def _add_rule_trials(self, endings: pd.DataFrame, limits: AddedTrials) -> pd.DataFrame:
        """Add the must-pass cases that the sample lacks, and the limits' trials as if unshared."""
        not_drawn = 1 - endings["cases"] / self.model.case_count
        added = zip(AddedTrials._fields, self.must_pass, limits, strict=True)
        columns = {
            name: endings[name] + not_drawn * must_pass + limit
            for name, must_pass, limit in added
            if name in endings
        }
        columns["cases"] = columns["cases"].clip(upper=self.model.case_count)
        return endings.assign(**columns)

    def _tabulate_random_subset(self, trial_count: int) -> pd.DataFrame:
        cases = min(trial_count, self.model.case_count)
        sizes = {"trial_count": trial_count, "cases": cases, "cost": trial_count}
        return pd.DataFrame([{"probability": 1.0, "waves": 1} | sizes])

    def _find_broken_limit(self, seconds: float | None, week: Decimal | None) -> Limit | None:
        goal = self.pricer.graph.config.goal
        if goal.dollars_per_week is not None and week is not None and week > goal.dollars_per_week:
            return "budget"
        if goal.wait_seconds and seconds and seconds > goal.wait_seconds + 1e-9:
            return "wait"
        return None


def choose_option(options: Sequence[Option], pricer: PushPricer) -> Option:
    """Return the cheapest gate that fits, or else the most powerful smoke test that does.

    The first option is the simplest to run, and is preferred unless another is clearly better.
    """
    simplest, pushes = options[0], count_pushes_per_week(pricer.graph.config)

    def compute_cost(option: Option) -> float:
        cost = option.trial_count
        if simplest.dollars_per_week and option.dollars_per_week:
            answers = to_decimal(cost) * pushes * pricer.assumed_answer_price
            cost = float(option.dollars_per_week - pricer.nightly_dollars + answers)
        return cost * (MAX_RELATIVE_COST if option is simplest else 1)

    # An option without a price cannot be shown to fit a budget, or to beat one that has a price.
    comparable = [
        option
        for option in options
        if (option.dollars_per_week is None) == (simplest.dollars_per_week is None)
    ]
    fitting = [option for option in comparable if not option.breaks] or [simplest]
    if gates := [option for option in fitting if option.tier == "gate"]:
        return min(gates, key=compute_cost)
    return max(fitting, key=lambda each: each.power + MIN_POWER_ADVANTAGE * (each is simplest))
