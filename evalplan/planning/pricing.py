"""What a push costs and how long it takes: at measured prices, or else by the call graph."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

from evalplan.costs.calls import NIGHTLY, PUSH, ActiveLevers, CallGraph
from evalplan.costs.forecast import compute_nightly_dollars, count_pushes_per_week
from evalplan.costs.prices import to_decimal
from evalplan.regression.baseline import Baseline


@dataclass(frozen=True)
class PushPricer:
    """Prices one judge's pushes, with the prompt cache, deterministic checks and verdict cache.

    A `cost` is in trials of an average case.

    Attributes:
        graph: The calls of a run, calibrated to `measured_price`.
        case_count: The size of the suite.
        measured_price: The recorded mean cost of a fresh trial with this judge, which is also the
            price of the gate's budget.
        is_cheap: Whether the cheap judge grades the pushes, and the nightly runs a second time.
    """

    graph: CallGraph
    case_count: int
    measured_price: Decimal | None = None
    is_cheap: bool = False

    @classmethod
    def from_baseline(
        cls, graph: CallGraph, case_count: int, main: Baseline | None, *, is_cheap: bool = False
    ) -> PushPricer:
        if main is None or main.dollars is None:
            return cls(graph, case_count, None, is_cheap)
        price = Decimal(f"{main.dollars.mean():.12g}")
        return cls(graph.calibrate(price, cheap=is_cheap), case_count, price, is_cheap)

    def with_judge(self, model: str, *, is_cheap: bool) -> PushPricer:
        """Return the pricer for `model` as the cheap judge, or in place of the expensive one."""
        config = self.graph.config
        judge = config.judge.replace(**{"cheap_model" if is_cheap else "model": model})
        graph = replace(self.graph, config=config.replace(judge=judge))
        if not (self.graph.is_priced and config.judge.model and graph.find_rate(model)):
            graph = replace(graph, config=graph.config.replace(rates={}))
        return PushPricer(graph, self.case_count, None, is_cheap)

    @property
    def is_priced(self) -> bool:
        return self.graph.is_priced or self.measured_price is not None

    @cached_property
    def _judge_graph(self) -> CallGraph:
        return self.graph.exclude_answers()

    def price_push(self, cost: float, *, confirmed: float = 0) -> Decimal | None:
        """Return a push's dollars, with `confirmed` answers graded again by the expensive judge."""
        if not self.graph.is_priced:
            return None if self.measured_price is None else self.measured_price * to_decimal(cost)
        dollars = self.graph.compute_dollars(cost, replace(PUSH, cheap_judge=self.is_cheap))
        return dollars + (self._judge_graph.compute_dollars(confirmed, NIGHTLY) if confirmed else 0)

    @cached_property
    def regrading_dollars(self) -> Decimal:
        """A week of the cheap judge's grading of the nightly runs, which gives it a baseline."""
        if not (self.is_cheap and self.graph.is_priced):
            return Decimal(0)
        return compute_nightly_dollars(self._judge_graph, self.case_count, cheap_judge=True)

    @cached_property
    def nightly_dollars(self) -> Decimal:
        """A week of nightly runs, with `regrading_dollars`."""
        if self.graph.is_priced:
            return compute_nightly_dollars(self.graph, self.case_count) + self.regrading_dollars
        nights = to_decimal(self.graph.config.schedule.nightly_runs_per_week)
        return (self.measured_price or 0) * self.case_count * nights

    def price_night(self) -> Decimal | None:
        """Return the cost of one nightly run, or None without prices or without nightly runs."""
        nights = to_decimal(self.graph.config.schedule.nightly_runs_per_week)
        return self.nightly_dollars / nights if self.is_priced and nights else None

    def price_full_runs(self, run_count: int) -> Decimal | None:
        """Return the cost of `run_count` fresh runs of the whole suite."""
        price = self.measured_price
        price = self.graph.price_trial(cheap=self.is_cheap) if price is None else price
        return None if price is None else price * self.case_count * run_count

    def price_whole_suite_week(self) -> Decimal | None:
        """Return a week of the whole suite on every push: as measured, or else with no levers."""
        pushes = count_pushes_per_week(self.graph.config)
        if self.measured_price is not None:
            return self.measured_price * self.case_count * pushes
        if not self.graph.is_priced:
            return None
        return self.graph.compute_dollars(self.case_count, ActiveLevers()) * pushes

    @cached_property
    def assumed_answer_price(self) -> Decimal:
        """The cost to assume for an unpriced answer: one call to the expensive judge.

        Without it, a design that runs many more trials would look cheaper than it is.
        """
        graph = self.graph
        if graph.config.system.model or graph.unexplained_price or not graph.is_priced:
            return Decimal(0)
        calls = graph.count_judge_calls(1, replace(NIGHTLY, prompt_cache=False))
        dollars = calls.compute_dollars(graph.get_rate(graph.config.judge.model))
        return dollars / (calls.call_count or 1)

    def estimate_seconds(
        self,
        trial_count: float,
        waves: float = 1,
        trial_seconds: float | None = None,
        *,
        confirmed: float = 0,
    ) -> float | None:
        """Return the wait with no hit in the verdict cache, or None if no timing is known.

        `trial_seconds` is the sum of the trials' recorded durations.
        """
        config, levers = self.graph.config, replace(NIGHTLY, cheap_judge=self.is_cheap)
        harness, wait = config.harness, self.graph.estimate_wait(trial_count / waves, levers)
        seconds = wait and waves * wait.seconds
        if harness.seconds_per_trial is not None:
            seconds = trial_count * harness.seconds_per_trial
        elif trial_seconds is not None and trial_count:
            rate_limited = seconds if wait and wait.limit != "concurrency" else 0
            # A wave takes at least as long as one trial.
            concurrent = trial_seconds * max(1 / config.judge.concurrency, waves / trial_count)
            seconds = max(concurrent, rate_limited or 0)
        if seconds is None and harness.startup_seconds is None:
            return None
        confirmation = self._judge_graph.estimate_wait(confirmed, NIGHTLY) if confirmed else None
        return (
            (seconds or 0)
            + waves * (harness.startup_seconds or 0)
            + (confirmation.seconds if confirmation else 0)
        )
