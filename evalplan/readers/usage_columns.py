"""The columns of a usage table, and their names in providers' responses and console exports."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from evalplan.tables.layout import normalize_name

TEXT_COLUMNS = (
    "run_id", "case_id", "trace_id", "role", "model", "criterion", "pull_request", "provider",
    "service_tier", "call_id", "sample",
)  # fmt: skip
TOKEN_COLUMNS = (
    "input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens",
    "cache_write_1h_tokens",
)  # fmt: skip
OTHER_COLUMNS = ("attempt", "status", "batch", "merged", "seconds", "timestamp", "call_count")
EVENT_COLUMNS = (*TEXT_COLUMNS, *TOKEN_COLUMNS, *OTHER_COLUMNS)
LEDGER_COLUMNS = (
    "ledger_version", *(name for name in EVENT_COLUMNS if name != "call_count"), "unpriced_tokens",
)  # fmt: skip

# The other names of each field. If a row has several, the first one listed is used.
_ALIASES = {
    "model": ("model_version", "model_name", "model_id", "snapshot_id"),
    "provider": (),
    "service_tier": (),
    "timestamp": (
        "start_time_iso", "start_time", "usage_date_utc", "starting_at", "started_at",
        "created_at", "created", "datetime", "aggregation_timestamp", "date",
    ),
    "seconds": ("duration_seconds", "latency_seconds"),
    "batch": ("is_batch",),
    "is_lifetime_unknown": (),
    "call_count": ("num_model_requests", "n_requests", "num_requests", "request_count", "requests"),
    "input_tokens": ("input_token_count",),
    # The OpenAI and Gemini names, which always include the cache.
    "prompt_tokens": ("prompt_token_count", "n_context_tokens_total"),
    "uncached_input_tokens": (
        "input_tokens_no_cache", "input_uncached_tokens", "prompt_cache_miss_tokens",
    ),
    "tool_use_prompt_token_count": (),
    "cached_input_tokens": (
        "cached_tokens", "input_cached_tokens", "cached_prompt_tokens", "prompt_cached_tokens",
        "cache_read_tokens", "cache_hit_tokens", "prompt_cache_hit_tokens",
        "cached_content_token_count", "prompt_tokens_details.cached_tokens",
        "input_tokens_details.cached_tokens", "input_token_details.cache_read",
    ),
    "cache_write_tokens": (
        "cache_creation_tokens", "input_cache_write_tokens",
        "prompt_tokens_details.cache_write_tokens", "input_tokens_details.cache_write_tokens",
        "input_token_details.cache_creation",
    ),
    # The Anthropic, Bedrock and Inspect names, beside which `input_tokens` excludes the cache.
    "cache_read_input_tokens": ("input_tokens_cache_read",),
    "cache_creation_input_tokens": ("cache_write_input_tokens", "input_tokens_cache_write"),
    "cache_write_5m_tokens": (
        "input_tokens_cache_write_5m", "ephemeral_5m_input_tokens",
        "cache_creation.ephemeral_5m_input_tokens",
    ),
    "cache_write_1h_tokens": (
        "input_tokens_cache_write_1h", "ephemeral_1h_input_tokens",
        "cache_creation.ephemeral_1h_input_tokens",
    ),
    "output_tokens": ("completion_tokens", "output_token_count", "n_generated_tokens_total"),
    # Gemini's output, which always excludes reasoning.
    "candidates_token_count": (),
    "reasoning_tokens": (
        "thinking_tokens", "thoughts_token_count", "thoughts_tokens", "output_reasoning_tokens",
        "reasoning_output_tokens", "completion_tokens_details.reasoning_tokens",
        "output_tokens_details.reasoning_tokens", "output_token_details.reasoning",
    ),
    "total_tokens": ("total_token_count", "tokens"),
}  # fmt: skip
# Columns of Anthropic's usage export that are too generic to interpret in any other table.
_ANTHROPIC_EXPORT_FIELDS = ("usage_type", "context_window", "speed", "inference_geo")
KNOWN_COLUMNS = tuple(
    dict.fromkeys((*EVENT_COLUMNS, "ledger_version", *_ALIASES, "usage_date_utc"))
)

_RANKED_FIELDS = {
    normalize_name(name): (rank, field)
    for field in KNOWN_COLUMNS[:-1]
    for rank, name in enumerate((field, *_ALIASES.get(field, ())))
}
# The patterns below match normalized names.
_USAGE_PREFIX = re.compile(r"^(response)?(token)?usage(metadata)?")
_BILLABLE = re.compile(r"tokens|tokencount|tokendetails|^cachecreation$|websearch(count|requests)")
_NOT_A_COUNT = re.compile(
    r"max|limit|budget|cost|(?<!un)price|usd|dollars|per(sec|min)|remaining|saved"
)
# Subtotals that are priced like the text tokens that include them.
_SUBTOTAL = re.compile(r"(text|prediction|input(un)?(cached)?image|cachedaudio)tokens$")
_CACHE_READ = re.compile(
    r"(?<!un)(?<!no)(?<!non)cache(?!write|creation|miss)|(input|prompt)tokens?details$"
)
_USAGE_OBJECT = re.compile(r"^(token)?usage(metadata)?$|tokens?details$|^cachecreation$")
_TIME = re.compile(r"time|date(?!d|s)|^day$|^ts$|^when$")


@dataclass(frozen=True)
class UsageSchema:
    """The interpretation of a table's columns.

    Attributes:
        fields: The columns that hold each field, in order of precedence.
        unpriced_columns: Counts of tokens or tool uses that have no price here.
        unknown_cache_columns: Counts that may be cache reads. Ignoring one overstates the cost.
        unused_time_columns: Columns that look like a time, in a table without a `timestamp`.
        is_aggregated: Whether a row may be the sum of several calls.
    """

    fields: dict[str, list[str]]
    unpriced_columns: tuple[str, ...]
    unknown_cache_columns: tuple[str, ...]
    unused_time_columns: tuple[str, ...]
    is_aggregated: bool

    @property
    def is_ledger(self) -> bool:
        return "ledger_version" in self.fields

    def find_missing_column(self) -> str | None:
        """Return the first required column that is absent. A ledger omits unknown values."""
        alternatives = {
            "model": (),
            "input_tokens": ("prompt_tokens", "uncached_input_tokens", "ledger_version"),
            "output_tokens": ("candidates_token_count", "total_tokens", "ledger_version"),
        }
        for name, others in alternatives.items():
            if self.fields.keys().isdisjoint((name, *others)):
                return name
        return None


def is_usage_object(name: str) -> bool:
    """Return whether providers use `name` for an object of counts, such as `usage`."""
    return bool(_USAGE_OBJECT.search(normalize_name(name)))


def infer_schema(names: Sequence[str]) -> UsageSchema:
    """Assign each of the column `names` to a field, or to the columns that the report names."""
    ranked, counts, times = defaultdict(list), {}, []
    keys = {name: normalize_name(name) for name in names if name}
    is_anthropic_export = not {"usagedateutc", "startingat"}.isdisjoint(keys.values())
    export_fields = {normalize_name(name): name for name in _ANTHROPIC_EXPORT_FIELDS}
    for name, key in keys.items():
        if match := _RANKED_FIELDS.get(key) or _RANKED_FIELDS.get(_USAGE_PREFIX.sub("", key)):
            ranked[match[1]].append((match[0], name))
        elif is_anthropic_export and key in export_fields:
            ranked[export_fields[key]].append((0, name))
        elif _BILLABLE.search(key) and not (_NOT_A_COUNT.search(key) or _SUBTOTAL.search(key)):
            counts[name] = bool(_CACHE_READ.search(key))
        elif _TIME.search(key):
            times.append(name)
    fields = {field: [name for _, name in sorted(pairs)] for field, pairs in ranked.items()}
    for field in ("model", "timestamp", "seconds"):  # Their aliases may mean something else.
        if field in fields:
            del fields[field][1:]
    return UsageSchema(
        fields,
        unpriced_columns=tuple(name for name, is_cache in counts.items() if not is_cache),
        unknown_cache_columns=tuple(name for name, is_cache in counts.items() if is_cache),
        unused_time_columns=() if "timestamp" in fields else tuple(times),
        is_aggregated=is_anthropic_export or "call_count" in fields,
    )
