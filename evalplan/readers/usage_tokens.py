"""Token counts under one convention: input includes the cache, and output includes reasoning."""

from collections.abc import Collection
from functools import reduce

import polars as pl

from evalplan.readers.usage_columns import UsageSchema
from evalplan.tables.scan import Batch, CellType

# Far above any real count, and low enough that millions of them add up within 64 bits.
MAX_COUNT = 10**12
_CACHE_FIELDS = ("cached_input_tokens", "cache_write_tokens")
_COUNT_FIELDS = (
    "input_tokens", "prompt_tokens", "uncached_input_tokens", "tool_use_prompt_token_count",
    "cached_input_tokens", "cache_read_input_tokens", "cache_write_tokens",
    "cache_creation_input_tokens", "cache_write_5m_tokens", "cache_write_1h_tokens",
    "output_tokens", "candidates_token_count", "reasoning_tokens", "total_tokens",
)  # fmt: skip


def parse_quantity(
    batch: Batch, names: Collection[str], cell_type: CellType = "integer", min_value: int = 0
) -> pl.Series:
    """Return the first value that each row has in the columns `names`, checked for its range."""
    columns = []
    for name in names:
        values = batch.parse_values(name, cell_type)
        batch.refuse_rows(values < min_value, f"{name} must be {min_value} or more.")
        batch.refuse_rows(values > MAX_COUNT, f"{name} is more than the limit of {MAX_COUNT:,}.")
        columns.append(values)
    return reduce(pl.Series.fill_null, columns)


def find_separate_reasoning(batch: Batch, schema: UsageSchema) -> pl.Series:
    """Return a mask of the rows with more reasoning than output, which thus excludes it."""
    reasoning = parse_quantity(batch, schema.fields["reasoning_tokens"])
    return reasoning > parse_quantity(batch, schema.fields["output_tokens"])


def parse_tokens(
    batch: Batch, schema: UsageSchema, is_reasoning_separate: pl.Series | bool
) -> dict[str, pl.Series]:
    """Return the token columns that the table has. Input and output are null where unknown.

    `is_reasoning_separate` applies to the rows whose `total_tokens` does not decide it. The
    result has `has_excess_total`, a mask of rows with unexplained tokens, if there is a total.
    """
    counts = pl.DataFrame({
        field: parse_quantity(batch, schema.fields[field])
        for field in _COUNT_FIELDS
        if field in schema.fields
    })  # fmt: skip
    if not counts.width:
        return {}
    if "cache_write_1h_tokens" in counts and not counts["cache_write_1h_tokens"].count():
        counts = counts.drop("cache_write_1h_tokens")  # As in most ledgers.
    if set(counts.columns) <= {"input_tokens", "output_tokens", *_CACHE_FIELDS}:
        tokens = counts.with_columns(pl.exclude("input_tokens", "output_tokens").fill_null(0))
    else:
        tokens = counts.select(**_convert_counts(counts.columns, is_reasoning_separate))
    columns = tokens.to_dict()
    cache = [columns[name] for name in _CACHE_FIELDS if name in columns]
    if cache and "input_tokens" in columns:
        batch.refuse_rows(
            reduce(pl.Series.__add__, cache) > columns["input_tokens"],
            "input_tokens is less than the cached and cache-write tokens, which it must include. "
            "Anthropic and Bedrock count them separately: add them to input_tokens.",
        )
    if "cache_write_1h_tokens" in columns:
        batch.refuse_rows(
            columns["cache_write_1h_tokens"] > columns["cache_write_tokens"],
            "cache_write_tokens is less than cache_write_1h_tokens, which it must include.",
        )
    return columns


def _convert_counts(
    fields: Collection[str], is_reasoning_separate: pl.Series | bool
) -> dict[str, pl.Expr]:
    def get_count(*names: str) -> pl.Expr:
        columns = [pl.col(name) for name in names if name in fields]
        return pl.coalesce(columns) if columns else pl.repeat(None, pl.len(), dtype=pl.Int64)

    long_writes = get_count("cache_write_1h_tokens").fill_null(0)
    reads = get_count("cached_input_tokens", "cache_read_input_tokens").fill_null(0)
    writes = get_count("cache_write_tokens", "cache_creation_input_tokens").fill_null(
        get_count("cache_write_5m_tokens").fill_null(0) + long_writes
    )
    cache, total = reads + writes, get_count("total_tokens")
    reasoning = get_count("reasoning_tokens").fill_null(0)
    given_input, given_output = get_count("input_tokens"), get_count("output_tokens")

    # Where there is a total, it shows which counts are separate. Otherwise the names do.
    excess = total - get_count("prompt_tokens", "input_tokens") - given_output
    has_anthropic_names = get_count(
        "cache_read_input_tokens", "cache_creation_input_tokens", "cache_write_5m_tokens"
    ).is_not_null()
    is_cache_separate = (
        pl.when(excess.is_null())
        .then(has_anthropic_names)
        .otherwise(
            (excess == cache)
            | (excess == cache + reasoning)
            # A total that the user computed as input plus output shows nothing.
            | (has_anthropic_names & (cache > given_input))
        )
    )
    input_tokens = pl.coalesce(
        get_count("prompt_tokens") + get_count("tool_use_prompt_token_count").fill_null(0),
        given_input + cache * is_cache_separate,
        get_count("uncached_input_tokens") + cache,
    )
    adds_reasoning = (reasoning > given_output) | pl.coalesce(
        total - input_tokens - given_output >= reasoning, is_reasoning_separate
    )
    output_tokens = pl.coalesce(
        given_output + reasoning * adds_reasoning,
        get_count("candidates_token_count") + reasoning,
        pl.when(total >= input_tokens).then(total - input_tokens),
    )
    converted = {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cached_input_tokens": reads,
        "cache_write_tokens": writes,
        "cache_write_1h_tokens": long_writes,
    }
    if "total_tokens" in fields:
        converted["has_excess_total"] = total > input_tokens + output_tokens
    return converted
