"""The call graph of one run: how many calls, what they cost and how long they take."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

from evalplan.config import Caller, Config, Criterion, Rate, System
from evalplan.costs.measured import Measured, MeasuredCalls
from evalplan.costs.model_names import find_rate_name
from evalplan.costs.prices import Number, price_tokens, to_decimal
from evalplan.costs.pricing import get_min_cache_prefix
from evalplan.costs.prompt_cache import (
    CacheTraffic,
    Prompt,
    compute_cache_traffic,
    list_prompt_orders,
)
from evalplan.errors import InputError, format_list


@dataclass(frozen=True)
class ActiveLevers:
    """Which levers a run uses."""

    prompt_cache: bool = False
    deterministic_checks: bool = False
    verdict_cache: bool = False
    cheap_judge: bool = False
    batch: bool = False


TYPICAL_PUSH_CASES = 100
"""The size over which cache writes are averaged, where no other is known."""
NIGHTLY = ActiveLevers(prompt_cache=True, deterministic_checks=True)
PUSH = replace(NIGHTLY, verdict_cache=True)


@dataclass(frozen=True)
class CallTotals:
    """The successful calls of one role in one run, and their total tokens."""

    call_count: Decimal
    input_tokens: Decimal
    output_tokens: Decimal
    traffic: CacheTraffic = field(default_factory=CacheTraffic)
    batch: bool = False

    def compute_dollars(self, rate: Rate) -> Decimal:
        return price_tokens(
            rate,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            cached_input_tokens=self.traffic.read,
            cache_write_tokens=self.traffic.written,
            batch=self.batch,
        )


class WaitEstimate(NamedTuple):
    seconds: float
    limit: str
    """The binding limit: concurrency, requests per minute or tokens per minute."""


def _scale_measured_traffic(observed: MeasuredCalls, calls: Decimal) -> CacheTraffic:
    return CacheTraffic(
        calls * to_decimal(observed.cached_input_tokens),
        calls * to_decimal(observed.cache_write_tokens),
    )


def compute_retries_per_call(failure_rate: float, max_attempts: int) -> Decimal:
    """Return the expected number of attempts after the first."""
    rate = to_decimal(failure_rate)
    return Decimal(max_attempts - 1) if rate == 1 else (rate - rate**max_attempts) / (1 - rate)


@dataclass(frozen=True)
class CallGraph:
    """Prices and times any run of a configured suite.

    Attributes:
        config: The calls, the tokens and the rates.
        measured: The estimates from recorded usage.
        price_factor: Scales every forecast price to the recorded one.
        unexplained_price: The recorded cost of a trial beyond its configured calls.
    """

    config: Config
    measured: Measured = field(default_factory=Measured)
    price_factor: Decimal = Decimal(1)
    unexplained_price: Decimal = Decimal(0)

    @property
    def is_priced(self) -> bool:
        return bool(self.config.rates and (self.config.judge.model or self.config.system.model))

    def calibrate(self, trial_price: Decimal, *, cheap: bool = False) -> CallGraph:
        """Return the graph in which a fresh trial costs the recorded `trial_price`.

        Usage shows which calls the dollars paid for. Without it, an excess over the forecast may
        be the system's own cost, so no cache and no cheaper judge is assumed to reduce it.
        """
        if not (forecast := self.price_trial(cheap=cheap)):
            return self
        if trial_price > forecast and self.measured == Measured():
            return replace(self, unexplained_price=trial_price - forecast)
        return replace(self, price_factor=trial_price / forecast)

    def exclude_answers(self) -> CallGraph:
        """Return the graph for grading answers that exist already."""
        config = self.config.replace(system=System())
        return replace(self, config=config, unexplained_price=Decimal(0))

    def find_rate(self, model: str | None) -> Rate | None:
        """Return the rate that names `model`, with or without its provider and snapshot date."""
        name = model and find_rate_name(self.config.rates, model)
        return self.config.rates[name] if name else None

    def get_rate(self, model: str | None) -> Rate:
        if (rate := self.find_rate(model)) is None:
            raise InputError(
                f"no price for the model {model!r}: add a [rates] table for it. "
                f"The models with prices are {format_list(self.config.rates)}."
            )
        return rate

    def get_judge_model(self, active: ActiveLevers) -> str | None:
        return self.config.judge.cheap_model if active.cheap_judge else self.config.judge.model

    def count_system_calls(self, cases: Number) -> CallTotals:
        system, observed = self.config.system, self.measured.system
        samples = max((criterion.samples for criterion in self.config.criteria.values()), default=1)
        in_use = bool(system.model or system.seconds_per_call)
        call_count = to_decimal(cases) * samples * to_decimal(system.calls_per_case) * in_use
        tokens = (
            call_count * to_decimal(system.input_tokens),
            call_count * to_decimal(system.output_tokens),
        )
        return CallTotals(
            call_count,
            *tokens,
            _scale_measured_traffic(observed, call_count) if observed else CacheTraffic(),
        )

    def count_judge_calls(
        self, cases: Number, active: ActiveLevers, prompt: Prompt | None = None
    ) -> CallTotals:
        """Return the judge's calls, with the prompt in the given order or else in the cheapest."""
        calls = self._count_uncached(cases, active)
        if (rate := self.find_rate(self.get_judge_model(active))) is None:
            return calls
        # A batch runs its calls side by side, so its discount is not stacked on the cache's.
        options = [replace(calls, batch=active.batch)]
        if active.prompt_cache:
            for order in (
                list_prompt_orders(self.config.judge.prompt) if prompt is None else [prompt]
            ):
                traffic = self._estimate_traffic(
                    self._compute_max_traffic(cases, active, order), calls.call_count
                )
                options.append(replace(calls, traffic=traffic))
        return min(options, key=lambda calls: calls.compute_dollars(rate))

    def _get_judged(self, cases: Number, active: ActiveLevers) -> tuple[Decimal, list[Criterion]]:
        """Return the cases that reach the judge, and the criteria that it grades."""
        levers, judged = self.config.levers, to_decimal(cases)
        criteria = list(self.config.criteria.values()) or [Criterion()]
        if active.deterministic_checks:
            criteria = [criterion for criterion in criteria if not criterion.deterministic]
            judged *= 1 - to_decimal(levers.short_circuit_share)
        if active.verdict_cache:
            judged *= 1 - to_decimal(levers.verdict_cache_hit_rate)
        return judged, criteria

    def _count_uncached(self, cases: Number, active: ActiveLevers) -> CallTotals:
        (judged, criteria), judge = self._get_judged(cases, active), self.config.judge
        call_count = judged * sum(each.samples * each.calls_per_sample for each in criteria)
        if self.measured.judge and not self.config.criteria:
            call_count *= to_decimal(self.measured.judge.calls_per_case)
        tokens = sum(to_decimal(part.tokens) for part in judge.prompt)
        return CallTotals(
            call_count, call_count * tokens, call_count * to_decimal(judge.output_tokens)
        )

    def _compute_max_traffic(
        self, cases: Number, active: ActiveLevers, prompt: Prompt
    ) -> CacheTraffic:
        judged, criteria = self._get_judged(cases, active)
        return compute_cache_traffic(
            prompt,
            calls=self._count_uncached(cases, active).call_count,
            answers=judged * max((criterion.samples for criterion in criteria), default=0),
            criteria=len(criteria),
            concurrency=self.config.judge.concurrency,
            min_prefix=self._get_min_cache_prefix(self.get_judge_model(active)),
        )

    def _get_min_cache_prefix(self, model: str | None) -> float:
        """Return the configured minimum, or else the provider's for this model, or the default."""
        rate = self.get_rate(model)
        is_configured = "min_cache_prefix" in rate.model_fields_set
        return (
            None if is_configured else get_min_cache_prefix(model or "")
        ) or rate.min_cache_prefix

    def _estimate_traffic(self, possible: CacheTraffic, call_count: Decimal) -> CacheTraffic:
        """Return the maximum cache traffic, reduced to the hit rate that the usage shows."""
        observed = self.measured.judge
        if not (observed and observed.cached_input_tokens):
            return possible
        if self._hit_rate is None:
            return _scale_measured_traffic(observed, call_count)
        read = possible.read * self._hit_rate
        return CacheTraffic(read, possible.read + possible.written - read)

    @cached_property
    def _hit_rate(self) -> Decimal | None:
        """Measured cache reads over possible ones; None if the prompt cannot explain them."""
        observed, prompt, active = (
            self.measured.judge,
            self.config.judge.prompt,
            self.observed_levers,
        )
        cases = self.measured.cases_per_run or TYPICAL_PUSH_CASES
        possible = max(
            self._compute_max_traffic(cases, active, order).read
            for order in list_prompt_orders(prompt)
        )
        if not (observed and possible and len(prompt) > 1):
            return None
        return min(
            _scale_measured_traffic(observed, self._count_uncached(cases, active).call_count).read
            / possible,
            Decimal(1),
        )

    @property
    def observed_levers(self) -> ActiveLevers:
        """The levers that the usage shows to be in use."""
        observed = self.measured.judge
        halfway = (
            self._count_uncached(1, ActiveLevers()).call_count
            + self._count_uncached(1, NIGHTLY).call_count
        ) / 2
        return ActiveLevers(
            prompt_cache=bool(observed and observed.cached_input_tokens),
            deterministic_checks=bool(observed and observed.calls_per_case < halfway),
            verdict_cache=bool(self.measured.verdict_cache_hit_rate),
        )

    @property
    def retries(self) -> Decimal:
        """Retries for each call at the normal failure rate."""
        return compute_retries_per_call(
            self.config.retries.failure_rate, self.config.retries.max_attempts
        )

    def compute_dollars(
        self, cases: Number, active: ActiveLevers, retries: Decimal | None = None
    ) -> Decimal:
        """Return the cost of one run: the system's calls and the judge's, with their retries."""
        total = Decimal(0)
        if self.config.system.model:
            total += self.count_system_calls(cases).compute_dollars(
                self.get_rate(self.config.system.model)
            )
        if model := self.get_judge_model(active):
            total += self.count_judge_calls(cases, active).compute_dollars(self.get_rate(model))
        retries = self.retries if retries is None else retries
        total *= 1 + retries * to_decimal(self.measured.failed_call_share)
        return total * self.price_factor + to_decimal(cases) * self.unexplained_price

    def price_trial(self, *, cheap: bool = False) -> Decimal | None:
        """Return the cost of one freshly judged trial of a push, or None without prices.

        It assumes no hit in the verdict cache, so that a budget holds when there is none.
        """
        if not self.is_priced or (cheap and not self.config.judge.cheap_model):
            return None
        cases = self.config.levers.push_cases or TYPICAL_PUSH_CASES
        return self.compute_dollars(cases, replace(NIGHTLY, cheap_judge=cheap)) / cases

    def estimate_wait(
        self, cases: Number, active: ActiveLevers, retries: Decimal | None = None
    ) -> WaitEstimate | None:
        """Return the wall-clock time of the answers and then the verdicts, or None if unknown."""
        attempts = float(1 + (self.retries if retries is None else retries))
        system, judge = self.config.system, self.config.judge
        stages = [
            self._estimate_stage_wait(
                system, system.model, self.count_system_calls(cases), attempts
            ),
            self._estimate_stage_wait(
                judge, self.get_judge_model(active), self.count_judge_calls(cases, active), attempts
            ),
        ]
        known = [stage for stage in stages if stage]
        return (
            WaitEstimate(sum(stage.seconds for stage in known), max(known).limit) if known else None
        )

    def _estimate_stage_wait(
        self, role: Caller, model: str | None, calls: CallTotals, attempts: float
    ) -> WaitEstimate | None:
        call_count, tokens = (
            float(calls.call_count) * attempts,
            calls.input_tokens + calls.output_tokens,
        )
        if (rate := self.find_rate(model)) and not rate.cache_reads_count_toward_limit:
            tokens -= calls.traffic.read
        limits = []
        if role.seconds_per_call:
            rounds = max(call_count / self.config.judge.concurrency, min(call_count, 1))
            limits.append(WaitEstimate(rounds * role.seconds_per_call, "concurrency"))
        if role.requests_per_minute:
            limits.append(
                WaitEstimate(60 * call_count / role.requests_per_minute, "requests per minute")
            )
        if role.tokens_per_minute:
            seconds = 60 * float(tokens) * attempts / role.tokens_per_minute
            limits.append(WaitEstimate(seconds, "tokens per minute"))
        return max(limits, default=None)
