"""The one source of options, design × judge, for `plan`, `calibrate`, `drift` and the notebooks."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from evalplan.config import Config
from evalplan.costs.suite import fit_baseline, limit_repeats, measure_costs
from evalplan.judges.fitness import (
    JudgeStatistics,
    Statistics,
    convert_regression,
    qualifies_for_gate,
)
from evalplan.judges.noise import JudgeNoise
from evalplan.judges.power import JudgedPowerModel, PowerSetting
from evalplan.planning.cheap_judge import CheapJudge, assess_statistics, load_current_record
from evalplan.planning.gates import get_gate_options, get_rule_options, reserve_rule_alpha
from evalplan.planning.grading import (
    convert_drops,
    is_graded_by_cheap_judge,
    matches_metric,
    name_judge_scale,
)
from evalplan.planning.options import SEQUENTIAL, AddedTrials, Option, OptionBuilder
from evalplan.planning.pricing import PushPricer
from evalplan.planning.suite import SuiteEstimates, estimate_suite
from evalplan.readers.runs import read_suite
from evalplan.regression.baseline import Baseline
from evalplan.regression.gate import Gate
from evalplan.regression.power import StratifiedPowerModel, build_power_model
from evalplan.regression.rules import SuiteRules
from evalplan.runs import Runs
from evalplan.stats.power import check_detectable
from evalplan.stats.strata import Strata


@dataclass(frozen=True, eq=False)
class JudgeOptions:
    """One judge's options, the fixed subset first. `assessment` is None for the suite's judge."""

    builder: OptionBuilder
    options: tuple[Option, ...]
    assessment: CheapJudge | None = None


@dataclass(frozen=True, repr=False, eq=False)
class _ProjectedBaseline(Baseline):
    """A baseline with the strata that it is predicted to have under another judge."""

    projection: tuple[np.ndarray, Strata] = field(kw_only=True)

    def stratify(self, assumed_flip_rate: float) -> tuple[np.ndarray, Strata]:
        return self.projection


@dataclass(frozen=True, eq=False)
class Planner:
    """Lists the options of one suite.

    Attributes:
        config: The settings, with drops on the scale of the judge that graded the runs.
        baseline: Today's main, where there are runs.
        suite: Its size, mean and noise.
        builder: The power model and the prices of that judge.
        rules: The must-pass cases and the limits, which apply only where there are runs.
        is_size_assumed: Whether neither the runs nor the configuration give the suite's size.
        is_reference: Whether the suite's judge is only the reference labels, which grade no push.
    """

    config: Config
    baseline: Baseline | None
    suite: SuiteEstimates
    builder: OptionBuilder
    rules: SuiteRules
    is_size_assumed: bool = False
    is_reference: bool = False

    @classmethod
    def from_config(
        cls,
        config: Config,
        runs: Runs | Baseline | None = None,
        usage: Any = None,
        statistics: dict[str, Statistics] | None = None,
    ) -> Planner:
        """Read the suite. `statistics` are by model, and default to the current record's."""
        if runs is None and config.suite.runs:
            runs = read_suite(config)
        main = None if runs is None else fit_baseline(config, runs)
        main, graph = measure_costs(config, main, usage)
        is_cheap = main is not None and is_graded_by_cheap_judge(config, main.runs)
        judge, can_gate = graph.config.judge.model, True

        def get_statistics(model: str | None) -> Statistics | None:
            known = _load_statistics(config) if statistics is None else statistics
            found = known.get(model or "")
            return found if found and matches_metric(found, config, main) else None

        if main is None:
            config = _raise_assumed_flip_rate(config, get_statistics(judge))
        elif is_cheap:
            judge = config.judge.cheap_model
            cheap = get_statistics(judge)
            can_gate = cheap is None or qualifies_for_gate(cheap)
            config, main = convert_drops(config, main, cheap)
        else:
            main = name_judge_scale(config, main, config.judge.model)
        rules = SuiteRules()
        if main:
            config = limit_repeats(config, main.runs)
            rules = SuiteRules.parse(**get_rule_options(config, main.runs))
        model = build_power_model(reserve_rule_alpha(config, rules), main)
        check_detectable(config.goal.regression, model.mean_score)
        pricer = PushPricer.from_baseline(graph, model.case_count, main, is_cheap=is_cheap)
        must_pass = _sum_must_pass_trials(main, rules) if main else AddedTrials()
        builder = OptionBuilder(model, pricer, judge, config.goal.regression, can_gate, must_pass)
        return cls(config, main, estimate_suite(config, main, model.case_count), builder, rules)

    @cached_property
    def current(self) -> JudgeOptions:
        """The options of the judge that grades the suite now."""
        builder = self.builder
        options = builder.build_fixed_subset(), *self._list_sequential(builder, self.baseline)
        return JudgeOptions(builder, options)

    @property
    def setting(self) -> PowerSetting:
        suite, model = self.suite, self.builder.model if self.baseline else None
        return PowerSetting.from_config(
            self.config, suite.cases, suite.pass_rate, suite.flip_rate, model
        )

    def list_judge_options(
        self, model: str, statistics: Statistics, *, is_cheap: bool, priced_as: str = ""
    ) -> JudgeOptions:
        """Return the options of another judge, predicted from its calibration.

        Args:
            model: Its name.
            statistics: Its errors, relative to those of the suite's judge.
            is_cheap: Whether it grades only pushes and their baseline, or else replaces that judge.
            priced_as: The model whose rates apply if it has none.
        """
        pricer = self.builder.pricer.with_judge(model, is_cheap=is_cheap)
        if priced_as and not pricer.is_priced:
            pricer = self.builder.pricer.with_judge(priced_as, is_cheap=is_cheap)
        graph = pricer.graph if is_cheap else None
        judge = assess_statistics(model, statistics, self.setting, graph)
        assert judge.power_model
        regression = convert_regression(statistics, self.config.get_parameters())
        builder = OptionBuilder(
            judge.power_model,
            pricer,
            model,
            regression,
            qualifies_for_gate(statistics),
            self.builder.must_pass,
        )
        options = []
        if judge.fit != "nothing" and (fixed := builder.build_fixed_subset()).trial_count:
            options.append(fixed)
        if judge.cases_needed:
            options += self._list_sequential(builder, self._project_baseline(judge.power_model))
        if stages := judge.two_stage:
            option = builder.build_two_stages(stages.cases, stages.power, stages.confirmed_cases)
            options.append(replace(option, regression=stages.regression))
        return JudgeOptions(builder, tuple(options), judge)

    def _project_baseline(self, model: JudgedPowerModel) -> Baseline | None:
        noisy = model.predict_suite_model()
        if self.baseline is None or not isinstance(noisy, StratifiedPowerModel):
            return None
        values = {each.name: getattr(self.baseline, each.name) for each in fields(Baseline)}
        return _ProjectedBaseline(**values, projection=(noisy.label, noisy.strata))

    def _list_sequential(self, builder: OptionBuilder, main: Baseline | None) -> list[Option]:
        """Return the gate that `evalplan gate` would run, if it can stop early."""
        if main is None:
            return []
        config = self.config.replace(goal=self.config.goal.replace(regression=builder.regression))
        options = get_gate_options(
            reserve_rule_alpha(config, self.rules), self.builder.pricer.graph
        )
        if not (gate := Gate(main, **options)).stops_early:
            return []
        limits = None
        if self.rules.limit_count:
            # Another judge needs more trials for a limit in the same ratio as for the suite.
            factor = builder.model.useful_trial_count / self.builder.model.useful_trial_count
            limits = AddedTrials(*(factor * self._limit_trials))
        outlook = gate.outlook
        return [builder.build_option(SEQUENTIAL, outlook.power, outlook.endings, limits=limits)]

    @cached_property
    def _limit_trials(self) -> np.ndarray:
        """The fields of `AddedTrials`, summed over the gates of the categories and the criteria."""
        assert self.baseline
        options, total = get_gate_options(self.config, self.builder.pricer.graph), np.zeros(4)
        for _, part, parameters in self.rules.list_limits(
            self.baseline, self.config.get_parameters()
        ):
            outlook = Gate(part, **options | vars(parameters)).outlook
            total += [
                outlook.compute_mean(name) if name in outlook.endings else 0
                for name in AddedTrials._fields
            ]
        return total


def _sum_must_pass_trials(main: Baseline, rules: SuiteRules) -> AddedTrials:
    is_selected = main.ids.isin(rules.must_pass)
    count, cost = int(is_selected.sum()), float(main.cost_ratios[is_selected].sum())
    seconds = 0 if main.seconds is None else float(main.seconds[is_selected].sum())
    return AddedTrials(count, count, cost, seconds)


def _load_statistics(config: Config) -> dict[str, Statistics]:
    if isinstance(record := load_current_record(config), CheapJudge):
        return {}
    return {model: judge.statistics for model, judge in record.judges.items()}


def _raise_assumed_flip_rate(config: Config, statistics: Statistics | None) -> Config:
    """Return `config` with a default flip rate raised to that of the judge's own errors."""
    suite = config.suite
    if not isinstance(statistics, JudgeStatistics) or "flip_rate" in suite.model_fields_set:
        return config
    flip_rate = JudgeNoise(statistics.counts).estimate_yardstick_flip_rate(suite.pass_rate)
    return config.replace(suite=suite.replace(flip_rate=max(suite.flip_rate, flip_rate)))
