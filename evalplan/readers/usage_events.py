"""Validation of usage rows. Every file and DataFrame goes through `parse_events`."""

import math
import re
from collections.abc import Mapping
from datetime import datetime

import polars as pl

from evalplan.readers.usage_columns import TEXT_COLUMNS, UsageSchema
from evalplan.readers.usage_tokens import parse_quantity, parse_tokens
from evalplan.recording.recorder import LEDGER_VERSION, STATUSES
from evalplan.tables import cells
from evalplan.tables.scan import Batch, format_column, map_distinct

# The value of each column of the events where a table lacks the column or leaves a cell empty.
DEFAULTS: Mapping[str, pl.Expr] = {
    **dict.fromkeys((*TEXT_COLUMNS, "unpriced_column"), pl.lit(None, pl.String)),
    "role": pl.lit("unknown"),
    **dict.fromkeys(("input_tokens", "output_tokens"), pl.lit(None, pl.Int64)),
    **dict.fromkeys(
        ("cached_input_tokens", "cache_write_tokens", "cache_write_1h_tokens"), pl.lit(0, pl.Int64)
    ),
    **dict.fromkeys(("attempt", "call_count"), pl.lit(1, pl.Int64)),
    "status": pl.lit("ok"),
    **dict.fromkeys(("batch", "is_lifetime_unknown"), pl.lit(False)),
    "merged": pl.lit(None, pl.Boolean),
    "seconds": pl.lit(None, pl.Float64),
    "timestamp": pl.lit(None, pl.Datetime("us")),
}
_ID_COLUMNS = [name for name in TEXT_COLUMNS if name not in ("pull_request", "service_tier")]
_TOTAL_LABEL = r"(?i)^((grand |sub)?totals?|sum):?$"
_STANDARD_TIERS = cells.BLANK | {
    "none",
    "default",
    "standard",
    "auto",
    "on_demand",
    "not_available",
}
# Above this many input tokens, Anthropic's export puts a call in its long context window.
_CONTEXT_WINDOW_BOUNDARY = 200_000


def parse_events(
    batch: Batch,
    schema: UsageSchema,
    default_run_ids: pl.Series,
    is_reasoning_separate: pl.Series | bool,
) -> pl.DataFrame:
    """Return one validated event for each row, with the columns of DEFAULTS that the table has.

    `default_run_ids` has a value for each of `batch.scans`. `unpriced_column` names a column
    with a charge that is left out. Aggregated rows also get `min_call_tokens` and
    `max_call_tokens`, the bounds on the input of one call, and may have a `call_count` of 0.
    """
    fields = schema.fields
    if schema.is_ledger:
        versions = parse_quantity(batch, fields["ledger_version"], min_value=1)
        batch.refuse_rows(
            versions > LEDGER_VERSION, "this ledger's version needs a newer evalplan."
        )
    events = {name: batch.parse_text(fields[name][0]) for name in _ID_COLUMNS if name in fields}
    _refuse_total_rows(batch, events["model"])
    if "run_id" not in fields and not schema.is_ledger:
        events["run_id"] = default_run_ids.gather(batch.scan_indices)
    events |= parse_tokens(batch, schema, is_reasoning_separate)
    for name, parser, dtype in (
        ("pull_request", _parse_pull_request, pl.String),
        ("status", _parse_status, pl.String),
        ("batch", _parse_flag, pl.Boolean),
        ("merged", _parse_flag, pl.Boolean),
        ("is_lifetime_unknown", _parse_flag, pl.Boolean),
    ):
        if name in fields:
            events[name] = batch.parse_distinct(fields[name][0], parser, dtype)
    if "attempt" in fields:
        events["attempt"] = parse_quantity(batch, fields["attempt"], min_value=1)
    if "call_count" in fields:
        events["call_count"] = parse_quantity(batch, fields["call_count"])
    if "seconds" in fields:
        events["seconds"] = parse_quantity(batch, fields["seconds"], "float")
    if "timestamp" in fields:
        times = events["timestamp"] = batch.parse_values(name := fields["timestamp"][0], "time")
        start, end = (datetime(year, 1, 1) for year in (cells.MIN_YEAR, cells.MAX_YEAR + 1))
        cause = f"{name} is not in the years {cells.MIN_YEAR} to {cells.MAX_YEAR}."
        batch.refuse_rows((times < start) | (times >= end), cause)

    frame = pl.DataFrame(events)
    frame = _add_service_tier(frame, batch, schema)
    frame = _add_unpriced_column(frame, batch, schema)
    if schema.is_aggregated:
        frame = _add_call_bounds(frame, batch, schema)
    return frame.with_columns(
        pl.col(name).fill_null(DEFAULTS[name])
        for name in ("role", "attempt", "batch")
        if name in frame and frame[name].has_nulls()
    )


def add_default_columns(events: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of DEFAULTS that `events` lacks."""
    return events.with_columns(
        value.alias(name) for name, value in DEFAULTS.items() if name not in events
    )


def _refuse_total_rows(batch: Batch, models: pl.Series) -> None:
    """Refuse a spreadsheet's row of totals, which has its label in place of a model or an id."""
    labels = [models]
    if models.has_nulls():
        first_cells = batch.parse_text(batch.frame.columns[0])
        labels.append(first_cells.set(models.is_not_null(), None))
    for column in labels:
        is_total = map_distinct(column, lambda texts: texts.str.contains(_TOTAL_LABEL))
        batch.refuse_rows(is_total, "this is a row of totals, not a call. Remove it.")


def _add_service_tier(events: pl.DataFrame, batch: Batch, schema: UsageSchema) -> pl.DataFrame:
    """Set `service_tier`, null for the standard tier. The tier `batch` sets the flag instead."""
    tiers = [
        batch.parse_distinct(schema.fields[field][0], _parse_service_tier, pl.String)
        for field in ("service_tier", "usage_type", "speed")
        if field in schema.fields
    ]
    if not tiers:
        return events
    return events.with_columns(
        batch=pl.any_horizontal(
            *(tier.eq_missing("batch") for tier in tiers), events.get_column("batch", default=False)
        ),
        service_tier=pl.coalesce(tier.replace("batch", None) for tier in tiers),
    )


def _add_unpriced_column(events: pl.DataFrame, batch: Batch, schema: UsageSchema) -> pl.DataFrame:
    for name in schema.unknown_cache_columns:
        batch.refuse_rows(
            _find_nonzero_cells(batch, name),
            f"the column {name!r} may hold cached tokens, but is not recognized. If it is a count "
            f'that input_tokens includes, give `columns={{"cached_input_tokens": "{name}"}}`. '
            "Otherwise flatten or remove it.",
        )
    masks = {name: _find_nonzero_cells(batch, name) for name in schema.unpriced_columns}
    if "has_excess_total" in events:
        masks[schema.fields["total_tokens"][0]] = events["has_excess_total"]
    for name in schema.fields.get("inference_geo", ()):  # A regional endpoint costs a premium.
        masks[name] = batch.parse_text(name) == "us"
    names = [pl.when(mask).then(pl.lit(name)) for name, mask in masks.items() if mask.any()]
    events = events.drop("has_excess_total", strict=False)
    return events.with_columns(unpriced_column=pl.coalesce(names)) if names else events


def _find_nonzero_cells(batch: Batch, name: str) -> pl.Series:
    def is_nonzero(values: pl.Series) -> pl.Series:
        text = format_column(values).str.to_lowercase()
        return text.str.contains("[1-9]") & ~text.is_in(list(cells.BLANK))

    return map_distinct(batch.frame[name], is_nonzero)


def _add_call_bounds(events: pl.DataFrame, batch: Batch, schema: UsageSchema) -> pl.DataFrame:
    events = events.with_columns(
        DEFAULTS[name].alias(name)
        for name in ("input_tokens", "output_tokens")
        if name not in events
    )
    tokens = pl.col("input_tokens")
    count = pl.col("call_count") if "call_count" in events else pl.lit(None, pl.Int64)
    low, high = pl.when(count == 1).then(tokens).otherwise(0), tokens
    if names := schema.fields.get("context_window"):
        is_long = pl.lit(batch.parse_distinct(names[0], _is_long_context, pl.Boolean))
        low = pl.when(is_long).then(_CONTEXT_WINDOW_BOUNDARY + 1).otherwise(low)
        high = pl.when(~is_long).then(tokens.clip(None, _CONTEXT_WINDOW_BOUNDARY)).otherwise(high)
    # OpenAI's export has a row, with times only, for each period without usage.
    is_empty = pl.all_horizontal(pl.col("model", "input_tokens", "output_tokens").is_null())
    has_tokens = pl.sum_horizontal("input_tokens", "output_tokens") > 0
    call_count = pl.max_horizontal(count.fill_null(~is_empty), has_tokens).cast(pl.Int64)
    return events.with_columns(
        call_count=call_count, min_call_tokens=low.cast(pl.Int64), max_call_tokens=high
    )


def _is_long_context(text: str) -> bool | None:
    """Parse a context window such as `≤ 200k`, `0-200k`, `> 200k` or `200k-1M`."""
    if re.fullmatch(r"(≤|<=?|0 ?[-–]) ?200k", text, re.IGNORECASE):
        return False
    return True if re.match(r"> ?200k|200k ?[-–+]", text, re.IGNORECASE) else None


def _parse_service_tier(text: str) -> str | None:
    tier = re.sub(r"[-_ ]tier$", "", text.casefold())
    return None if tier in _STANDARD_TIERS else tier


def _parse_pull_request(text: str) -> str | None:
    """Return 17.0 as 17: pandas writes a column of numbers and blanks as floats."""
    return re.sub(r"^(\d+)\.0+$", r"\1", text) or None


def _parse_flag(text: str) -> bool | None:
    try:
        value = cells.parse_verdicts([text])[0]
    except cells.CellError:
        raise cells.CellError(text, "which is neither true nor false.") from None
    return None if math.isnan(value) else bool(value)


def _parse_status(text: str) -> str:
    status = "ok" if text.casefold() in cells.BLANK else text.casefold()
    if status not in STATUSES:
        raise cells.CellError(text, "which is not ok, error or cached.")
    return status
