"""The gate: run trials in waves, and stop as soon as the push can be decided."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from evalplan import parameters as defaults
from evalplan.errors import InputError, check_count, format_list
from evalplan.parameters import Parameters, Scale, parse_scale
from evalplan.regression.baseline import Baseline, baseline
from evalplan.regression.designs import MultiWaveDesign, tabulate_endings
from evalplan.regression.executor import Budget, CaseExecutor, RunCases
from evalplan.regression.power import StratifiedPowerModel
from evalplan.regression.protocol import ScopeProtocol, WaveLimits, start_must_pass_test
from evalplan.regression.push import PushRun
from evalplan.regression.rules import Scope, SuiteRules, fit_must_pass_records
from evalplan.regression.verdict import (
    GateVerdict,
    OperatingCharacteristics,
    SuiteChanges,
    build_verdict,
)
from evalplan.regression.wave_tests import WaveTest
from evalplan.runs import Runs
from evalplan.stats.power import check_detectable
from evalplan.stats.seeds import Seed

MIN_STARTUP_ALLOWANCE = 5.0
"""The seconds of further harness starts that a push may always take."""


class _CaseList(NamedTuple):
    """A suite without a history."""

    ids: pd.Index
    scale: Scale | None


class Gate:
    """Decides pushes against today's main. One gate serves any number of pushes.

    The stopping rule is a mixture 2-SPRT (after Lorden 1976), calibrated on the suite by
    simulation. A suite that leaves no room to stop early is run in one wave, and decided as
    `compare` does.

    Args:
        history: Runs of main, from `read_runs`, or their baseline.
        regression: The drop that should block a push, as a fraction of the scale.
        alpha: The maximum probability of blocking a push that has no drop.
        power: The minimum probability of blocking a drop of `regression`.
        must_pass: Ids of cases that run on every push, and block it if they keep failing. They
            and the limits take their false alarms from `alpha`.
        category_limits: For some categories, a `regression` of their own.
        criterion_limits: The same for criteria. `run_cases` must then return `Trial` objects.
        churn: The fraction of the suite that a typical change fixes. It tunes the cost only.
        flip_rate: The flip rate to assume if the history has only one trial of most cases.
        concurrency: Waves are multiples of this.
        max_waves: The most calls of `run_cases` for one push.
        max_repeats: The most trials for one push, as a multiple of the suite's size.
        startup_seconds: The time that the harness takes to start. Further starts then take at most
            as long as one run of the whole suite, or as `wait_seconds` leaves.
        seconds_per_trial: The wall-clock time of each further trial. By default, from the history.
        wait_seconds: How long a push may wait.
        baseline_from: The run from which to restart the baseline.
        screening: Whether the baseline excludes outliers and the runs before a change point.
        dollars_per_case: The price of a trial, if the history records no `dollars`.

    Example:
        >>> gate = ep.Gate(ep.read_runs(ep.example_path("runs.csv")), regression=0.08)
        >>> gate.run(lambda ids: [True] * len(ids), seed="9fceb02").decision
        'clear'
    """

    def __init__(
        self,
        history: Runs | Baseline | _CaseList,
        regression: float = defaults.DEFAULT_REGRESSION,
        alpha: float = defaults.DEFAULT_ALPHA,
        power: float = defaults.DEFAULT_POWER,
        must_pass: Iterable[str] = (),
        *,
        category_limits: Mapping[str, float] | None = None,
        criterion_limits: Mapping[str, float] | None = None,
        churn: float = defaults.DEFAULT_CHURN,
        flip_rate: float = defaults.DEFAULT_FLIP_RATE,
        concurrency: int = 1,
        max_waves: int = defaults.DEFAULT_MAX_WAVES,
        max_repeats: int = defaults.DEFAULT_MAX_REPEATS,
        startup_seconds: float | None = None,
        seconds_per_trial: float | None = None,
        wait_seconds: float | None = None,
        baseline_from: str | None = None,
        screening: bool = True,
        dollars_per_case: Decimal | float | None = None,
    ) -> None:
        self.parameters = Parameters(regression, alpha, power, churn, flip_rate)
        self.rules = SuiteRules.parse(must_pass, category_limits, criterion_limits)
        self._price = (
            None if dollars_per_case is None else _check_limit("dollars_per_case", dollars_per_case)
        )
        self.baseline: Baseline | None = None
        if isinstance(history, _CaseList):
            self._suite = history
        else:
            main = baseline(history, baseline_from=baseline_from, screening=screening)
            if self._price is not None:
                main = main.add_costs(pd.DataFrame({"dollars": self._price}, main.ids))
            check_detectable(regression, main.mean_score)
            self.baseline, self._suite = main, _CaseList(main.ids, main.scale)
        self._limits = WaveLimits(
            check_count("concurrency", concurrency),
            check_count("max_waves", max_waves),
            check_count("max_repeats", max_repeats),
        )
        if startup_seconds:
            affordable = self._count_affordable_waves(
                _check_limit("startup_seconds", startup_seconds), seconds_per_trial, wait_seconds
            )
            self._limits = replace(self._limits, max_waves=min(max_waves, affordable))
        self._protocols: dict[frozenset[str], list[ScopeProtocol]] = {}
        self._protocol = self._get_protocols(frozenset())[0]
        case_alpha = self.rules.compute_case_alpha(alpha)
        self._records = (
            fit_must_pass_records(self.baseline, self.rules.must_pass, case_alpha)
            if self.baseline and self.rules.must_pass
            else {}
        )

    @classmethod
    def from_cases(
        cls,
        case_ids: Iterable[str],
        scale: tuple[float, float] | None = None,
        regression: float = defaults.DEFAULT_REGRESSION,
        alpha: float = defaults.DEFAULT_ALPHA,
        power: float = defaults.DEFAULT_POWER,
        **options: Any,
    ) -> Gate:
        """Return a gate without a history, which runs a sequential paired test against `run_base`.

        Args:
            case_ids: The suite.
            scale: The range of the scores, or None for verdicts.
            regression, alpha, power: As for `Gate`.
            options: Its other keywords. Limits for a category need a history.

        Returns:
            A gate whose `run` needs `run_base`.

        Example:
            >>> gate = ep.Gate.from_cases([f"case-{number}" for number in range(100)])
            >>> def run_base(ids):
            ...     return [True] * len(ids)
            >>> gate.run(lambda ids: [False] * len(ids), run_base=run_base).decision
            'regression'
        """
        suite = _CaseList(_parse_case_ids(case_ids), None if scale is None else parse_scale(scale))
        return cls(suite, regression, alpha, power, **options)

    def _count_affordable_waves(
        self, startup_seconds: float, seconds_per_trial: float | None, wait_seconds: float | None
    ) -> int:
        main, case_count = self.baseline, len(self._suite.ids)
        if seconds_per_trial is None:
            seconds = main.seconds if main else None
            seconds_per_trial = 0 if seconds is None else seconds.mean() / self._limits.concurrency
        _check_limit("seconds_per_trial", seconds_per_trial)
        if wait_seconds is None:
            allowance = startup_seconds + seconds_per_trial * case_count
            return 1 + int(max(allowance, MIN_STARTUP_ALLOWANCE) / startup_seconds)
        trial_count = (
            StratifiedPowerModel.from_baseline(
                main, self.parameters, self._limits.max_repeats
            ).useful_trial_count
            if main
            else case_count
        )
        return max(int((wait_seconds - seconds_per_trial * trial_count) / startup_seconds), 1)

    def _get_protocols(self, excluded: frozenset[str]) -> list[ScopeProtocol]:
        """Return the protocols of the suite and of each limit, without the `excluded` cases."""
        if excluded not in self._protocols:
            is_kept, scale, rules = ~self._suite.ids.isin(excluded), self._suite.scale, self.rules
            if not is_kept.any():
                raise InputError(
                    "the candidate has no unchanged case in common with the history "
                    f"({format_list(self._suite.ids, 3)}). Start a new history for this suite."
                )
            main = (
                self.baseline.select_cases(is_kept) if self.baseline and excluded else self.baseline
            )
            ids = self._suite.ids[is_kept].to_numpy(object)
            parameters = replace(
                self.parameters, alpha=rules.compute_suite_alpha(self.parameters.alpha)
            )
            protocols = [
                ScopeProtocol(
                    Scope("suite"), main, ids, self._suite.ids, scale, parameters, self._limits
                )
            ]
            if main:
                protocols += [
                    ScopeProtocol(
                        scope,
                        part,
                        part.id_array,
                        self._suite.ids,
                        scale,
                        part_parameters,
                        self._limits,
                    )
                    for scope, part, part_parameters in rules.list_limits(main, self.parameters)
                ]
            elif rules.limit_count:
                raise InputError(
                    "limits for a category or a criterion need a history: run the suite on main "
                    "first."
                )
            self._protocols[excluded] = protocols
        return self._protocols[excluded]

    @property
    def scale(self) -> Scale | None:
        """The units of the scores, or None for verdicts."""
        return self._suite.scale

    @property
    def model(self) -> StratifiedPowerModel:
        """The power of a one-wave test against the history."""
        return self._protocol.model

    @property
    def stops_early(self) -> bool:
        """Whether the design has more than one wave."""
        return self.baseline is None or isinstance(self._protocol.history_design, MultiWaveDesign)

    @cached_property
    def outlook(self) -> OperatingCharacteristics:
        """What the whole suite's test can promise, before any push is run."""
        protocol, main = self._protocol, self.baseline
        design, power = (
            protocol.history_design if main else protocol.paired_design,
            protocol.get_power(False),
        )
        is_attainable = power >= self.parameters.power
        suite_size = None if is_attainable else self.model.solve_suite_size()
        return OperatingCharacteristics(
            is_attainable=is_attainable,
            regression=self.parameters.regression,
            alpha=self.parameters.alpha,
            power=power,
            worst_case_power=design.sequential.worst_case_power
            if isinstance(design, MultiWaveDesign)
            else power,
            endings=tabulate_endings(design, main),
            added_runs=None if is_attainable else self.model.solve_added_runs(),
            added_cases=suite_size and suite_size - len(self._suite.ids),
            scale=self._suite.scale,
            suite_cases=len(self._suite.ids),
            baseline=main,
        )

    @cached_property
    def _prices(self) -> dict[str, float]:
        dollars = self._price if self.baseline is None else self.baseline.dollars
        return {} if dollars is None else pd.Series(dollars, self._suite.ids).to_dict()

    def run(
        self,
        run_cases: RunCases,
        seed: Seed = 0,
        run_base: RunCases | None = None,
        case_ids: Iterable[str] | None = None,
        *,
        edited_ids: Iterable[str] = (),
        max_cases: int | None = None,
        max_dollars: Decimal | float | None = None,
        max_seconds: float | None = None,
    ) -> GateVerdict:
        """Decide one push.

        Args:
            run_cases: Runs one wave. It returns True, False or None for each id, in order; with a
                scale, a score or None; a `Trial`; or a list of these if the harness ran further
                repeats. An id may occur more than once, in one wave or in several, and each time is
                a fresh trial: return None for an answer that was replayed from a cache. A trial
                without a score is requested once more. With `max_seconds`, it may raise
                TimeoutError.
            seed: The same seed and results give the same waves.
            run_base: Does the same on the base commit. An alarm then blocks only if a paired test
                against the base confirms it. A gate without a history needs it.
            case_ids: The candidate's suite, where it differs from the history's. New cases are run
                and reported, and removed ones leave both sides.
            edited_ids: Cases whose input has changed, which count as new.
            max_cases: The budget in trials, on both commits. A test that exhausts a budget is never
                "clear".
            max_dollars: The budget in dollars, at the prices of the plan.
            max_seconds: The budget in wall-clock time.

        Returns:
            The decision, the cases that broke, and what was spent.
        """
        if self.baseline is None and run_base is None:
            raise InputError("a gate without a history needs the base commit: give `run_base`.")
        if max_dollars is not None and not self._prices:
            raise InputError(
                "`max_dollars` needs prices: a `dollars` column in the runs, recorded usage, or "
                "the judge and its rates."
            )
        budget = Budget(
            self._prices,
            math.inf if max_cases is None else check_count("max_cases", max_cases, min_value=0),
            _check_limit("max_dollars", max_dollars),
        )
        candidate = CaseExecutor(run_cases, self._suite.scale, budget)
        base = None if run_base is None else CaseExecutor(run_base, self._suite.scale, budget)
        added, removed = self._compare_suites(case_ids)

        def start_tests(changed: Collection[str], used_waves: int) -> list[WaveTest]:
            excluded = self._suite_ids.intersection(changed)
            tests = [
                each.start_test(candidate, base, seed, used_waves)
                for each in self._get_protocols(excluded)
            ]
            return tests + self._start_must_pass_tests(excluded, candidate, base)

        edited = set(edited_ids).difference(removed)
        retired = {*removed, *(self.baseline.retired if self.baseline else ())}
        reported = [
            *added,
            *sorted(edited),
            *(each for each in self.rules.must_pass if each not in retired),
        ]
        push = PushRun(
            candidate, base, self._limits.max_waves, start_tests, reported, edited, set(removed)
        )
        push.run(_check_limit("max_seconds", max_seconds))
        removed = tuple(sorted(push.removed_ids & self._suite_ids))
        edited_ids = tuple(sorted((push.edited_ids & self._suite_ids).difference(removed)))
        changes = SuiteChanges((*added, *edited_ids), removed, edited_ids, self.rules.must_pass)
        protocol = self._get_protocols(frozenset([*removed, *edited_ids]))[0]
        return build_verdict(push, protocol, changes, self.parameters)

    @cached_property
    def _suite_ids(self) -> frozenset[str]:
        return frozenset(self._suite.ids)

    def _compare_suites(
        self, case_ids: Iterable[str] | None
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return the candidate's added and removed cases, and check that must-pass cases exist."""
        ids = self._suite.ids if case_ids is None else _parse_case_ids(case_ids)
        if self.rules.must_pass:
            known = {
                *ids,
                *self._suite_ids,
                *(self.baseline.runs.case_ids if self.baseline else ()),
            }
            known |= {*self.baseline.retired, *self.baseline.unscored} if self.baseline else set()
            if unknown := [each for each in self.rules.must_pass if each not in known]:
                raise InputError(
                    f"`must_pass` names cases that the suite does not have: {format_list(unknown)}."
                )
        if case_ids is None:
            return (), ()
        return tuple(ids[~ids.isin(self._suite.ids)]), tuple(
            self._suite.ids[~self._suite.ids.isin(ids)]
        )

    def _start_must_pass_tests(
        self, excluded: Collection[str], candidate: CaseExecutor, base: CaseExecutor | None
    ) -> list[WaveTest]:
        alpha, records = self.rules.compute_case_alpha(self.parameters.alpha), self._records
        ids = [
            each
            for each in self.rules.must_pass
            if each in self._suite_ids and each not in excluded
        ]
        return [
            start_must_pass_test(each, records.get(each), candidate, base, alpha, self._limits)
            for each in ids
            if each not in records or records[each].is_protected
        ]


def _parse_case_ids(case_ids: Iterable[str]) -> pd.Index:
    ids = pd.Index(
        [] if isinstance(case_ids, str) else list(map(str, case_ids)), dtype=str
    ).unique()
    if ids.empty:
        raise InputError(
            f"`case_ids` must be a list of at least one case id, not {case_ids!r:.60}."
        )
    return ids


def _check_limit(name: str, value: Decimal | float | None) -> float:
    if value is not None and not float(value) >= 0:
        raise InputError(f"`{name}` must be 0 or more, not {value}.")
    return math.inf if value is None else float(value)
