"""What a provider's prompt cache can share between a run's judge calls."""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from evalplan.config import PromptPart
from evalplan.costs.prices import to_decimal

Prompt = Sequence[PromptPart]


class CacheTraffic(NamedTuple):
    """Input tokens read from the cache, and written to it."""

    read: Decimal = Decimal(0)
    written: Decimal = Decimal(0)


def list_prompt_orders(prompt: Prompt) -> list[Prompt]:
    """Return the order as given, then the two that share the most: by case and by criterion."""
    return [prompt] + [
        sorted(prompt, key=lambda part: ("nothing", *order).index(part.varies_by))
        for order in (("case", "criterion"), ("criterion", "case"))
    ]


def compute_cache_traffic(
    prompt: Prompt,
    *,
    calls: Decimal,
    answers: Decimal,
    criteria: int,
    concurrency: int,
    min_prefix: float,
) -> CacheTraffic:
    """Return the cache traffic of one run, in which `calls` calls judge `answers` answers.

    A cache matches from the first token, so a part is shared only by calls that agree on it and
    on all before it. Each distinct prefix is written once and read after that. A prefix that
    many cases share is missed by all the calls that start together.
    """
    writers = {
        frozenset(): Decimal(concurrency),
        frozenset({"criterion"}): Decimal(max(criteria, concurrency)),
        frozenset({"case"}): answers,
    }
    varies: frozenset[str] = frozenset()
    prefixes: dict[frozenset[str], Decimal] = {}
    length = Decimal(0)
    for part in prompt:
        varies |= {part.varies_by} - {"nothing"}
        length += to_decimal(part.tokens)
        if varies in writers and writers[varies] < calls and length >= min_prefix:
            prefixes[varies] = length
    read = written = counted = Decimal(0)
    for kind, length in prefixes.items():
        read += (length - counted) * (calls - writers[kind])
        written += (length - counted) * writers[kind]
        counted = length
    return CacheTraffic(read, written)
