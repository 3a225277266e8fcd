"""The alerts and caveats of the cost report."""

import json
import math
from collections import defaultdict

from evalplan.costs.alerts import RECENT_RUN_COUNT, RetryStorm, TokenChange
from evalplan.costs.cost import NO_MODEL, Cost
from evalplan.costs.coverage import PriceCoverage, PriceGap
from evalplan.costs.tariffs import Gap
from evalplan.errors import format_list
from evalplan.readers.usage import SourceNotes
from evalplan.reporting.numbers import format_count, format_percent

_MAX_LISTED_MODELS = 20
_GAP_NOTES = {
    Gap.SERVICE_TIER: "No price is known for the service tier {details}, used by {calls} to "
    "{models}. The standard price was used, or the batch price for flex.",
    Gap.BATCH: "No batch price is listed for {calls} to {models}. Half the full price was used.",
    Gap.CACHE_LIFETIME: "One-hour cache writes of {models} were priced as five-minute writes. Set "
    "cache_write_1h in the model's [rates].",
    Gap.UNKNOWN_LIFETIME: "The spans of {calls} to {models} do not say how long their prompts "
    "were cached. The five-minute price was used, but one hour costs more. Set the attribute "
    'evalplan.cache_lifetime to "5m" or "1h".',
    Gap.CALL_SIZE: "Some rows for {models} add up several calls, and long calls have a higher "
    "price. The price of short calls was used.",
    Gap.UNPRICED_COLUMN: "No price is known for the count in the column {details}, which {calls} "
    "used. Any extra charge for it is left out.",
}


def format_alert(alert: RetryStorm | TokenChange) -> str:
    if isinstance(alert, TokenChange):
        direction = "Longer" if alert.recent > alert.baseline else "Shorter"
        noun = "prompts" if alert.kind == "input_tokens" else "answers"
        return (
            f"{direction} {noun} for {alert.role} ({alert.model}): {alert.recent:,.0f} tokens "
            f"per call in the last {RECENT_RUN_COUNT} runs, and {alert.baseline:,.0f} before. "
            "Check that this was intended."
        )
    return (
        f"Retry storm in {alert.run_id or 'calls with no run id'}: {alert.failure_count:,} of "
        f"{format_count(alert.attempt_count, 'attempt')} failed "
        f"({format_percent(alert.failure_count / alert.attempt_count)}), with "
        f"{format_count(alert.retry_count, 'retry', 'retries')}. "
        "Check the provider, or lower concurrency."
    )


def format_alerts(cost: Cost) -> list[str]:
    """Describe only the latest retry storm, because one outage spans many runs."""
    lines = [format_alert(change) for change in cost.trends.token_changes or ()]
    if storms := cost.trends.retry_storms:
        earlier = format_list(storm.run_id for storm in storms[1:])
        lines.append(format_alert(storms[0]) + (f" Earlier storms: {earlier}." if earlier else ""))
    return lines


def format_caveats(cost: Cost) -> list[str]:
    notes = []
    if cost.unpriced_models:
        named = (model for model in cost.unpriced_models if model != NO_MODEL)
        key = json.dumps(next(named, "MODEL"), ensure_ascii=False)
        notes.append(
            f"Calls to {format_list(cost.unpriced_models, _MAX_LISTED_MODELS)} are left out of "
            f"every dollar amount. To price them, add a table such as [rates.{key}] to "
            "evalplan.toml, with input and output in dollars per million tokens."
        )
    if count := cost.coverage.calls_without_tokens:
        notes.append(
            f"A token count is missing from {format_count(count, 'billed call')}. "
            "Only the known tokens were priced."
        )
    notes += _format_gaps(cost.coverage.price_gaps)
    if cost.coverage.replays_without_cost and not cost.activity.calls:
        notes.append("To see what a fresh run costs, run it once with the harness's cache off.")
    notes += _format_price_sources(cost.coverage) + _format_source_notes(cost.source_notes)
    if cost.pass_rate is not None and math.isnan(cost.pass_rate):
        notes.append("No pass rate is shown: the results and the usage have no run id in common.")
    return notes


def _format_gaps(gaps: tuple[PriceGap, ...]) -> list[str]:
    by_reason = defaultdict(list)
    for gap in gaps:
        by_reason[gap.reason].append(gap)
    return [
        _GAP_NOTES[reason].format(
            details=format_list(dict.fromkeys(gap.detail for gap in group)),
            models=format_list(dict.fromkeys(gap.model for gap in group)),
            calls=format_count(sum(gap.calls for gap in group), "call"),
        )
        for reason, group in by_reason.items()
        if reason in _GAP_NOTES
    ]


def _format_price_sources(coverage: PriceCoverage) -> list[str]:
    notes = []
    if coverage.matched_rates:
        matches = [f"{model} (as {name})" for model, name in coverage.matched_rates.items()]
        notes.append(f"Priced at your rates: {format_list(matches, _MAX_LISTED_MODELS)}.")
    if coverage.estimated_models:
        matches = [
            model if model in (listing, listing.partition("/")[2]) else f"{model} (as {listing})"
            for model, listing in coverage.estimated_models.items()
        ]
        notes.append(
            f"Estimated from the list prices in {coverage.price_list}, on the date of each call: "
            f"{format_list(matches, _MAX_LISTED_MODELS)}. Your own [rates] override them."
        )
    if count := coverage.undated_estimates:
        notes.append(f"Today's prices were used for {format_count(count, 'call')} without a time.")
    return notes


def _format_source_notes(source: SourceNotes) -> list[str]:
    notes = []
    if source.torn_files:
        notes.append(
            f"The last line of {format_list(source.torn_files, 3)} is truncated, as when a process "
            "is killed while writing. That event is left out."
        )
    if source.copied_files:
        notes.append(f"Skipped as a copy of another file: {format_list(source.copied_files, 3)}.")
    if count := source.duplicate_calls:
        notes.append(f"Skipped {format_count(count, 'row')} with a repeated call_id.")
    if source.unused_time_columns:
        notes.append(
            f"Not read as the time of a call: {format_list(source.unused_time_columns)}. "
            "To use such a column, map it to timestamp."
        )
    return notes
