"""The token counts of one call, in the convention of the usage table."""

from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any

from evalplan.errors import InputError, check_count

TOTAL_FIELDS = ("input_tokens", "output_tokens")
CACHE_FIELDS = ("cached_input_tokens", "cache_write_tokens", "cache_write_1h_tokens")
COUNT_FIELDS = (*TOTAL_FIELDS, *CACHE_FIELDS, "unpriced_tokens")


@dataclass(frozen=True)
class Tokens:
    """The token counts of one call, and the terms under which they are billed.

    Args:
        input_tokens: All input, including prompt-cache reads and writes. None is unknown.
        output_tokens: All output, including reasoning. None is unknown.
        cached_input_tokens: The part of `input_tokens` that was read from the prompt cache.
        cache_write_tokens: The part of `input_tokens` that was written to the prompt cache.
        cache_write_1h_tokens: The part of `cache_write_tokens` with a one-hour lifetime.
        unpriced_tokens: Tokens whose price is unknown, such as audio. Any that the input or the
            output includes are priced as text, and the cost is a lower bound.
        provider: The provider that bills the call, such as `"groq"`.
        service_tier: A tier other than the standard one, such as `"flex"`.
        batch: Whether the call was part of a batch.
        reports_tier: Whether the response named its tier, which then overrides the requested one.
        reports_lifetime: Whether the usage gave the lifetime of every cache write.
        iterations: For a call that is billed as several model invocations, the model (None for
            the call's own) and the tokens of each. The other fields then hold their sums.

    Example:
        >>> from evalplan import recording
        >>> recording.Tokens(1000, 100, cached_input_tokens=800).input_tokens
        1000
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    _: KW_ONLY
    unpriced_tokens: int = 0
    provider: str | None = None
    service_tier: str | None = None
    batch: bool = False
    reports_tier: bool = field(default=False, compare=False, repr=False)
    reports_lifetime: bool = field(default=False, compare=False, repr=False)
    iterations: tuple[tuple[str | None, Tokens], ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in COUNT_FIELDS:
            if (count := getattr(self, name)) is not None or name not in TOTAL_FIELDS:
                object.__setattr__(self, name, check_count(name, count, min_value=0))
        if self.cache_tokens > (self.input_tokens or 0):
            raise InputError(
                f"`input_tokens` ({self.input_tokens}) must include the {self.cache_tokens} tokens "
                "read from or written to the prompt cache."
            )
        if self.cache_write_1h_tokens > self.cache_write_tokens:
            raise InputError(
                f"`cache_write_tokens` ({self.cache_write_tokens}) must include "
                f"`cache_write_1h_tokens` ({self.cache_write_1h_tokens})."
            )

    @property
    def cache_tokens(self) -> int:
        """The number of input tokens that were read from or written to the prompt cache."""
        return self.cached_input_tokens + self.cache_write_tokens

    @property
    def is_unknown(self) -> bool:
        """Whether both the input and the output count are unknown."""
        return self.input_tokens is None and self.output_tokens is None

    def list_iterations(self, model: str | None) -> list[tuple[str | None, Tokens]]:
        """Return the model and the tokens of each billed invocation of a call to `model`."""
        # `model` may add a provider's prefix to the name that the response gives.
        return [
            (name if name and not (model or "").endswith(name) else model, tokens)
            for name, tokens in self.iterations or [(None, self)]
        ]

    def resolve_tier(self, requested_tier: str | None) -> str | None:
        """Return the tier that served the call. Providers downgrade requests under load."""
        return self.service_tier if self.service_tier or self.reports_tier else requested_tier

    def to_columns(self) -> dict[str, Any]:
        """Return the values for the usage table, with None for each unused optional column."""
        columns = {each.name: getattr(self, each.name) for each in fields(self) if each.compare}
        optional = ("cache_write_1h_tokens", "unpriced_tokens")
        return columns | {name: columns[name] or None for name in optional}
