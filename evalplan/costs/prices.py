"""Conversion of tokens to dollars. Money is Decimal throughout."""

from decimal import Decimal

from evalplan.config import Rate

Number = int | float | Decimal


def to_decimal(number: Number) -> Decimal:
    """Return `0.14` as exactly 14 hundredths, not as the nearest binary fraction."""
    return Decimal(str(number))


def price_tokens(
    rate: Rate,
    *,
    input_tokens: Number,
    output_tokens: Number,
    cached_input_tokens: Number = 0,
    cache_write_tokens: Number = 0,
    cache_write_1h_tokens: Number = 0,
    batch: bool = False,
) -> Decimal:
    """Return the cost in dollars.

    `input_tokens` includes cache reads and writes, and `cache_write_tokens` includes
    `cache_write_1h_tokens`.
    """
    reads, writes = to_decimal(cached_input_tokens), to_decimal(cache_write_tokens)
    long_writes = to_decimal(cache_write_1h_tokens)
    write_price = rate.input if rate.cache_write is None else rate.cache_write
    per_million = (
        (to_decimal(input_tokens) - reads - writes) * rate.input
        + reads * (rate.input if rate.cached_input is None else rate.cached_input)
        + (writes - long_writes) * write_price
        + long_writes * (write_price if rate.cache_write_1h is None else rate.cache_write_1h)
        + to_decimal(output_tokens) * rate.output
    )
    return per_million * (1 - to_decimal(rate.batch_discount) if batch else 1) / 1_000_000
