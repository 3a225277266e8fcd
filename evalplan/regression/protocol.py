"""Which tests a push takes, for one scope: against the history, then against the base or a fall."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from evalplan.parameters import Parameters, Scale
from evalplan.regression.baseline import Baseline
from evalplan.regression.designs import GateDesign, MultiWaveDesign, SingleWaveDesign, choose_design
from evalplan.regression.executor import CaseExecutor
from evalplan.regression.pairing import build_paired_design, get_pair_level_count
from evalplan.regression.power import StratifiedPowerModel
from evalplan.regression.rules import MustPassRecord, Scope
from evalplan.regression.wave_tests import (
    CONFIRMATION_TRIALS,
    FRESH_OFFSET,
    SCREENING_FAILURES,
    FallTest,
    MeanTest,
    MustPassTest,
    PairedTest,
    WaveTest,
)
from evalplan.stats.seeds import Seed, make_rng

SCREENING_MISS_FRACTION = 0.55
"""With a base commit, the part of 1 − `power` that the test against the history may miss."""
MIN_SCREENING_ALPHA = 0.06
"""A false alarm of that test costs only a confirmation, so it may be this frequent."""


@dataclass(frozen=True)
class WaveLimits:
    concurrency: int
    max_waves: int
    max_repeats: int


@dataclass(frozen=True, eq=False)
class ScopeProtocol:
    """The designs for one scope. Each is calibrated when it is first needed.

    Attributes:
        baseline: Its history, or None on a first day.
        ids: Its cases.
        suite_ids: All cases of the gate.
    """

    scope: Scope
    baseline: Baseline | None
    ids: np.ndarray
    suite_ids: pd.Index
    scale: Scale | None
    parameters: Parameters
    limits: WaveLimits

    def build_model(
        self, parameters: Parameters, main: Baseline | None = None
    ) -> StratifiedPowerModel:
        main = main or self.baseline
        assert main
        return StratifiedPowerModel.from_baseline(main, parameters, self.limits.max_repeats)

    @cached_property
    def _suite_index(self) -> np.ndarray:
        return self.suite_ids.get_indexer(self.ids)

    @cached_property
    def model(self) -> StratifiedPowerModel:
        return self.build_model(self.parameters)

    @cached_property
    def _history_waves(self) -> int:
        """An unconfirmed fall reserves the last wave."""
        return max(self.limits.max_waves - bool(self.baseline and self.baseline.fall), 1)

    @cached_property
    def history_design(self) -> GateDesign:
        return choose_design(self.model, self.limits.concurrency, self._history_waves)

    @cached_property
    def _fall_design(self) -> GateDesign:
        assert self.baseline
        model = self.build_model(self.parameters, self.baseline.fall)
        # One noisy run and half of `alpha` need about twice the trials of the whole history.
        count = np.clip(
            2 * self.model.useful_trial_count, model.min_trial_count, model.max_trial_count
        )
        return SingleWaveDesign(model, int(count))

    @cached_property
    def _screening_design(self) -> GateDesign | None:
        """The test against the history before a confirmation, or None if it lacks the power."""
        if self.baseline is None or self.limits.max_waves == 1:
            return None
        power = 1 - SCREENING_MISS_FRACTION * (1 - self.parameters.power)
        model = self.build_model(
            replace(
                self.parameters, alpha=max(self.parameters.alpha, MIN_SCREENING_ALPHA), power=power
            )
        )
        design = choose_design(model, self.limits.concurrency, self.limits.max_waves // 2)
        return design if isinstance(design, MultiWaveDesign) or model.required_trial_count else None

    @cached_property
    def _paired_waves(self) -> int:
        return self.limits.max_waves - (self.limits.max_waves // 2 if self._screening_design else 0)

    @cached_property
    def paired_design(self) -> MultiWaveDesign:
        parameters = self.parameters
        if self._screening_design:
            # The two stages share one allowance of type II errors (Bonferroni).
            miss_rate = (1 - SCREENING_MISS_FRACTION) * (1 - parameters.power)
            parameters = replace(parameters, power=1 - miss_rate)
        return build_paired_design(
            self.baseline,
            len(self.ids),
            self.scale is not None,
            parameters,
            concurrency=self.limits.concurrency,
            max_waves=self._paired_waves,
            can_repeat=self.limits.max_repeats > 1,
        )

    def get_power(self, has_base: bool) -> float:
        if (
            has_base
            or self.baseline is None
            or not isinstance(design := self.history_design, SingleWaveDesign)
        ):
            return self.parameters.power
        return self.model.estimate_power(design.trial_count)

    def start_test(
        self,
        candidate: CaseExecutor,
        base: CaseExecutor | None,
        seed: Seed,
        used_waves: int = 0,
    ) -> WaveTest:
        """Return the first test of a push.

        Its tests draw the cases in one order, which no result affects, so a follow-up reuses the
        candidate's trials and still has its own error rates.
        """
        main = self.baseline

        def get_fields(
            design: GateDesign, max_waves: int, ids: np.ndarray = self.ids
        ) -> dict[str, Any]:
            # A case has one key in every scope, so tests share trials, also after a suite change.
            rng = make_rng(seed)
            index = self._suite_index if ids is self.ids else self.suite_ids.get_indexer(ids)
            keys = rng.random(len(self.suite_ids))[index]
            return {
                "scope": self.scope,
                "candidate": candidate,
                "design": design,
                "draw": design.draw_trials(rng, keys),
                "ids": ids,
                "parameters": self.parameters,
                "level_count": main.level_counts.shape[1] if main else 0,
                "max_waves": max_waves,
            }

        def start_paired_test() -> WaveTest:
            fields = get_fields(self.paired_design, self._paired_waves)
            fields["level_count"] = get_pair_level_count(self.scale is not None)
            return PairedTest(
                **fields,
                wave_count=0 if self._screening_design else used_waves,
                base=base,
                expected_scores=main.case_means if main else None,
            )

        def start_fall_test() -> WaveTest:
            assert main and main.fall
            return FallTest(
                **get_fields(self._fall_design, 1, main.fall.id_array),
                baseline=main,
                alarm=test,
            )

        if base is None:
            follow_up = start_fall_test if main and main.fall else None
            test = MeanTest(
                **get_fields(self.history_design, self._history_waves),
                follow_up=follow_up,
                wave_count=used_waves,
            )
            return test
        if self._screening_design is None:
            return start_paired_test()
        return MeanTest(
            **get_fields(self._screening_design, self.limits.max_waves // 2),
            follow_up=start_paired_test,
            wave_count=used_waves,
        )


def start_must_pass_test(
    case_id: str,
    record: MustPassRecord | None,
    candidate: CaseExecutor,
    base: CaseExecutor | None,
    alpha: float,
    limits: WaveLimits,
) -> MustPassTest:
    """Return the first test of a must-pass case. Without a `record`, it needs the `base`."""
    common: dict[str, Any] = {
        "scope": Scope("must_pass", case_id),
        "candidate": candidate,
        "record": record,
    }
    waves, can_repeat = limits.max_waves, limits.max_repeats > 1
    if base is None:
        assert record
        stages = [1, record.failure_count][-waves:] if can_repeat else [1]
        return MustPassTest(**common, stages=stages, max_waves=waves)
    # At the worst pass rate, 16 trials confirm a false break with probability 0.003, and each
    # further two halve that.
    size = (
        CONFIRMATION_TRIALS + 2 * max(math.ceil(math.log2(0.003 / alpha)), 0) if can_repeat else 1
    )

    def start_confirmation(stages: list[int]) -> MustPassTest:
        return MustPassTest(
            **common,
            base=base,
            stages=stages,
            max_waves=len(stages),
            first_request=FRESH_OFFSET * can_repeat,
        )

    if record is None or waves == 1:
        return start_confirmation([1, SCREENING_FAILURES, size][-waves:] if can_repeat else [1])
    stages = [1, SCREENING_FAILURES][: waves - 1] if can_repeat else [1]
    return MustPassTest(
        **common, stages=stages, max_waves=waves - 1, follow_up=lambda: start_confirmation([size])
    )
