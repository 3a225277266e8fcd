"""Interpretation of named token counts, shared by responses and spans.

A name is a snake-case path such as `prompt_tokens_details.cached_tokens`. A nested count is a
breakdown of the input or the output, so it is already included in one of them.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from numbers import Real
from typing import Any

from evalplan.recording.tokens import Tokens


class CountKind(Enum):
    """What a named value says about the bill."""

    INPUT = auto()
    OUTPUT = auto()
    TOTAL = auto()
    CACHE_READ = auto()
    CACHE_WRITE = auto()
    CACHE_WRITE_SHORT = auto()
    CACHE_WRITE_1H = auto()
    INCLUDED_REASONING = auto()
    AMBIGUOUS_REASONING = auto()
    OTHER_CACHE_DETAIL = auto()
    CACHED_AUDIO = auto()
    UNPRICED_INPUT = auto()
    UNPRICED_OUTPUT = auto()
    UNRELIABLE_INPUT = auto()
    UNRELIABLE_OUTPUT = auto()
    IGNORED = auto()


_PARENT = r"(.*\.)?"
_OUTPUT_WORD = r"(output|completion|candidates?|response|reasoning|thoughts?|thinking)"
# The first pattern that matches the whole name decides.
_PATTERNS = (
    (CountKind.IGNORED, r"(.*[._])?(cost|price|time|type|max|per|ratio)([._].*)?"),
    (CountKind.IGNORED, r"(.*[._])?(initial|miss|no_cache|uncached)([._].*)?"),
    (CountKind.INPUT, r"(total_)?(input|prompt|request)_tokens"),
    (CountKind.OUTPUT, r"(total_)?(output|completion|response)_token(s|_count)"),
    (CountKind.TOTAL, r"total_token(s|_count)"),
    # Audio and generated images cost more than text, and the usage table has no column for them.
    (CountKind.UNPRICED_OUTPUT, rf".*{_OUTPUT_WORD}.*(audio|image|video).*"),
    (CountKind.CACHED_AUDIO, r".*(cach.*audio|audio.*cach).*"),
    (CountKind.UNPRICED_INPUT, r".*audio.*"),
    (CountKind.CACHE_WRITE_1H, r".*(ephemeral|cache_write|cache_creation|ttl)[._]1h.*"),
    (CountKind.CACHE_WRITE_SHORT, r".*(ephemeral|cache_write|cache_creation|ttl)[._](5|30)m.*"),
    (CountKind.UNPRICED_INPUT, r".*(ephemeral|cache_write|cache_creation|ttl)[._]\d+[mhd].*"),
    (
        CountKind.CACHE_READ,
        rf"{_PARENT}(flex_|priority_|num_|total_|prompt_)?(cached|cache_read|cache_hit)"
        r"([._]input)?(_tokens|_token_count)?",
    ),
    (
        CountKind.CACHE_WRITE,
        rf"{_PARENT}(flex_|priority_)?cache_(write|creation)([._]input)?(_tokens|_token_count)?",
    ),
    (CountKind.AMBIGUOUS_REASONING, r"(total_)?(reasoning|thinking|thoughts?)_tokens"),
    (CountKind.INCLUDED_REASONING, r".*(reasoning|thinking).*"),
    (CountKind.IGNORED, r"(input|output)_(text|image|video|document|tool)_tokens"),
    (CountKind.OTHER_CACHE_DETAIL, r".*\..*cach.*|cache_[a-z]+_read_tokens"),
    (CountKind.IGNORED, r".*\..*"),
    (CountKind.UNPRICED_OUTPUT, rf".*{_OUTPUT_WORD}.*token.*"),
    # Unrecognized cache reads are discounted, so the full price of the input is no lower bound.
    (CountKind.UNRELIABLE_INPUT, r".*cach.*"),
    (CountKind.UNPRICED_INPUT, r".*token.*"),
)
_OUTPUT_KINDS = (
    CountKind.OUTPUT,
    CountKind.TOTAL,
    CountKind.INCLUDED_REASONING,
    CountKind.AMBIGUOUS_REASONING,
    CountKind.UNPRICED_OUTPUT,
)


@lru_cache(maxsize=4096)
def to_snake_case(name: str) -> str:
    """Convert `cacheReadInputTokens` to `cache_read_input_tokens`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z0-9])", "_", name).lower()


def interpret_counts(values: Mapping[str, Any], *, output_includes_reasoning: bool) -> Tokens:
    """Return the tokens that `values` describe, where input includes the prompt cache.

    A count that cannot be priced goes to `unpriced_tokens`. One that is malformed, or may be a
    discount, makes the input or the output unknown.
    `output_includes_reasoning` states that the format defines a top-level reasoning count as a
    part of the output. Raises InputError if the cache counts exceed the input.
    """
    counts = _collect_counts(values)
    input_tokens, output_tokens = counts.get(CountKind.INPUT), counts.get(CountKind.OUTPUT)
    total = counts.get(CountKind.TOTAL)
    reads, writes_1h = counts[CountKind.CACHE_READ], counts[CountKind.CACHE_WRITE_1H]
    writes = max(counts[CountKind.CACHE_WRITE], counts[CountKind.CACHE_WRITE_SHORT] + writes_1h)

    if total and input_tokens is not None:
        if total == input_tokens + reads + writes + (output_tokens or 0):
            input_tokens += reads + writes  # The total shows that this input excludes the cache.
        # Some OpenAI-compatible servers count reasoning in the total alone.
        output_tokens = max(output_tokens or 0, total - input_tokens)

    unpriced_input = max(counts[CountKind.UNPRICED_INPUT], counts[CountKind.CACHED_AUDIO])
    unpriced = unpriced_input + counts[CountKind.UNPRICED_OUTPUT]
    ambiguous_reasoning = counts[CountKind.AMBIGUOUS_REASONING]
    reasoning = max(ambiguous_reasoning, counts[CountKind.INCLUDED_REASONING])
    if output_tokens is not None and reasoning > output_tokens:
        output_tokens += reasoning  # The output is too small to include the reasoning.
    elif ambiguous_reasoning and not (total or output_includes_reasoning):
        unpriced += ambiguous_reasoning

    if counts[CountKind.UNRELIABLE_OUTPUT]:
        output_tokens = None
    cache_details = counts[CountKind.OTHER_CACHE_DETAIL] + counts[CountKind.CACHED_AUDIO]
    has_unexplained_cache = cache_details and not reads + writes
    if input_tokens is None or counts[CountKind.UNRELIABLE_INPUT] or has_unexplained_cache:
        return Tokens(None, output_tokens)
    return Tokens(
        input_tokens,
        output_tokens,
        reads,
        writes,
        writes_1h,
        unpriced_tokens=unpriced,
        reports_lifetime=writes == counts[CountKind.CACHE_WRITE_SHORT] + writes_1h,
    )


def has_counts(values: Mapping[str, Any]) -> bool:
    """Return whether any name in `values` is that of a token count."""
    return any(_classify_name(name) is not CountKind.IGNORED for name in values)


def _collect_counts(values: Mapping[str, Any]) -> defaultdict[CountKind, int]:
    """Return the count of each kind. Several names of one kind are aliases, not addends."""
    counts = defaultdict[CountKind, int](int)
    for name, value in values.items():
        if value is None or (kind := _classify_name(name)) is CountKind.IGNORED:
            continue
        if (count := parse_count(value)) is None:
            is_output = kind in _OUTPUT_KINDS
            kind = CountKind.UNRELIABLE_OUTPUT if is_output else CountKind.UNRELIABLE_INPUT
            count = 1
        counts[kind] = max(counts[kind], count)
    return counts


def parse_count(value: Any) -> int | None:
    """Return `value` as a nonnegative integer, or None. Protobuf JSON writes integers as text."""
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"[0-9]{1,18}", value) else None
    if isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer():
        return None if value < 0 else int(float(value))
    return None


@lru_cache(maxsize=4096)
def _classify_name(name: str) -> CountKind:
    matches = (kind for kind, pattern in _PATTERNS if re.fullmatch(pattern, name))
    return next(matches, CountKind.IGNORED)
