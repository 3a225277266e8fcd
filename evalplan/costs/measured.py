"""Estimates from recorded usage, which replace a configuration's assumptions."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from evalplan.config import Config, PromptPart, Rate


@dataclass(frozen=True)
class MeasuredCalls:
    """The calls of one role. Tokens and seconds are means over successful calls to the provider."""

    model: str
    calls_per_case: float
    """Calls asked for by a case in a run: replays from the verdict cache count, retries do not."""
    input_tokens: float
    output_tokens: float
    cached_input_tokens: float = 0
    cache_write_tokens: float = 0
    seconds_per_call: float | None = None


@dataclass(frozen=True)
class Measured:
    """What the usage shows. None means that it does not say."""

    judge: MeasuredCalls | None = None
    system: MeasuredCalls | None = None
    failure_rate: float | None = None
    """The fraction of attempts that ended in an error."""
    failed_call_share: float = 1.0
    """What a failed attempt costs, as a fraction of a successful one."""
    verdict_cache_hit_rate: float | None = None
    """On pushes. None where the verdict cache is not in use."""
    cases_per_run: float | None = None
    dollars_per_case: Decimal | None = None
    """All dollars, over the cases of all runs."""
    dollars_per_week: Decimal | None = None
    rates: Mapping[str, Rate] = field(default_factory=dict)
    """Estimated rates for the models that the configuration does not price."""

    def apply_to(self, config: Config) -> Config:
        """Return `config` with each measured value in place of the assumed one."""
        system, judge, criteria = config.system, config.judge, config.criteria
        if calls := self.system:
            system = system.replace(
                model=calls.model,
                calls_per_case=calls.calls_per_case
                / max((criterion.samples for criterion in criteria.values()), default=1),
                input_tokens=calls.input_tokens,
                output_tokens=calls.output_tokens,
                seconds_per_call=calls.seconds_per_call or None,
            )
        if calls := self.judge:
            parts = [part for part in judge.prompt if part.tokens]
            parts = parts or [PromptPart(name="prompt", tokens=1)]
            scale = calls.input_tokens / sum(part.tokens for part in parts)
            judge = judge.replace(
                model=judge.model if calls.model == judge.cheap_model else calls.model,
                prompt=[part.replace(tokens=part.tokens * scale) for part in parts],
                output_tokens=calls.output_tokens,
                seconds_per_call=calls.seconds_per_call or None,
            )
        return config.replace(
            system=system,
            judge=judge,
            levers=config.levers.replace(verdict_cache_hit_rate=self.verdict_cache_hit_rate),
            retries=config.retries.replace(failure_rate=self.failure_rate),
            rates={**self.rates, **config.rates},
        )
