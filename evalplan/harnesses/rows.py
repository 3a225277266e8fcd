"""Helpers that the adapters share to build rows of results and usage."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from evalplan.harnesses.base import Row, compute_digest
from evalplan.tables.layout import RUN_COLUMNS, normalize_name

#: The model in a usage row when the harness does not record which one answered.
UNKNOWN_MODEL = "the system under test"

_ADAPTER_COLUMNS = (
    "harness", "run_status", "selector", "long_id", "variant_id", "input_hash", "test_file",
    "trial_id", "dollars", "seconds", "replayed", "score_group", "epoch_rule",
    "has_sampled_fewshot", "response_hash", "unit_score", "criterion_weight", "score_passed",
    "test_outcome", "message", "commit",
)  # fmt: skip
_RESERVED_NAMES = {normalize_name(name) for name in (*RUN_COLUMNS, *_ADAPTER_COLUMNS)}
_METADATA_COLUMNS = {"category", "cluster"}
# Longer text is a prompt or an answer, and not a label to filter by.
_MAX_METADATA_LENGTH = 200
# Enough for an assertion or a judge's reason, and short enough for a pull-request comment.
_MAX_MESSAGE_LENGTH = 300
# The exception classes with which SDKs and HTTP clients report that a provider did not answer.
_OUTAGE = re.compile(
    r"([\w.]+\.)?(API(Connection|ConnectionTimeout|Timeout|Status)Error|RateLimit(Error|Exception)"
    r"|InternalServer(Error|Exception)|ServerError|OverloadedError|ServiceUnavailable(Error)?"
    r"|ResourceExhausted|DeadlineExceeded|AuthenticationError|ThrottlingException"
    r"|(Endpoint)?Connection(Reset|Refused)?Error|Connect(Error|Exception)"
    r"|(Read|Connect)Timeout(Error)?|(Socket|Http|HttpConnect)TimeoutException"
    r"|RemoteProtocolError)(:|$)"
)


def is_outage(message: str) -> bool:
    """Return whether an exception's text starts with a class that signals a provider outage."""
    return bool(_OUTAGE.match(message))


def shorten_message(text: object) -> str | None:
    """Return the start of a harness's explanation of a failure, on one line."""
    line = " ".join(str(text or "")[: 10 * _MAX_MESSAGE_LENGTH].split())
    return (
        f"{line[: _MAX_MESSAGE_LENGTH - 1]}…" if len(line) > _MAX_MESSAGE_LENGTH else line or None
    )


def read_records(path: Path) -> list[dict[str, Any]]:
    """Return the JSON lines that code in the harness's process wrote, if it wrote any."""
    return list(map(json.loads, path.read_bytes().splitlines())) if path.is_file() else []


def disambiguate_names(names: Sequence[str], contents: Sequence[object]) -> list[str]:
    """Return `names`, with a digest of the content added where different contents share one."""
    pairs = list(zip(names, map(compute_digest, contents), strict=True))
    digest_counts = Counter(name for name, _ in set(pairs))
    return [f"{name}#{digest}" if digest_counts[name] > 1 else name for name, digest in pairs]


def build_id_columns(
    names: Sequence[str], inputs: Sequence[object], expectations: Sequence[object]
) -> list[Row]:
    """Return a `case_id` for each name that separates different inputs, then expectations.

    `long_id` and `variant_id` are the ids that the case would have beside a twin that differs in
    its input or its expectation. `resolve_case_ids` applies them if another run has that twin.
    """
    ids = disambiguate_names(disambiguate_names(names, inputs), expectations)
    rows: list[Row] = []
    for case_id, name, case_input, expected in zip(ids, names, inputs, expectations, strict=True):
        rows.append({"case_id": case_id})
        if not case_id.endswith(suffix := f"#{compute_digest(expected)}"):
            rows[-1]["long_id"] = f"{name}#{compute_digest(case_input)}"
            rows[-1]["variant_id"] = case_id + suffix
    return rows


def number_occurrences(keys: Iterable[Hashable]) -> Iterator[int]:
    """Yield 1 for the first occurrence of a key, 2 for the second, and so on."""
    counts: Counter[Hashable] = Counter()
    for key in keys:
        counts[key] += 1
        yield counts[key]


def extract_metadata_columns(metadata: object) -> Row:
    """Return the short scalar values of `metadata` as columns for `where` and `columns`."""
    columns = {}
    for name, value in metadata.items() if isinstance(metadata, Mapping) else ():
        is_label = isinstance(value, str) and len(value) <= _MAX_METADATA_LENGTH
        if is_label or isinstance(value, int | float):
            key = normalize_name(name)
            if key in _METADATA_COLUMNS:
                columns[key] = value
            elif key not in _RESERVED_NAMES and not name.startswith("_"):
                columns[name] = value
    return columns


def combine_verdicts(verdicts: Iterable[bool | None]) -> bool | None:
    """Return False if any verdict is False, otherwise None if any is None, otherwise True."""
    return min(verdicts, key=[False, None, True].index)


def to_score(value: object) -> float | None:
    """Return `value` as a float, or None unless it is a finite number."""
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def build_criterion_rows(
    success: bool | None, checks: Sequence[Row], score: float | None = None
) -> list[Row]:
    """Return one row for each criterion, such that together they give the verdict `success`.

    A harness can pass a case despite a failed check, by weights or a threshold. It can also fail a
    case for a reason that no check shows, which adds a row with `score` and no criterion. Checks
    with one name become one row with their mean score. A check that errored has no verdict.
    """
    groups = defaultdict(list)
    for check in checks:
        groups[check["criterion"]].append(check)
    rows = []
    for group in groups.values():
        passed = combine_verdicts(
            True if success and check["passed"] is False else check["passed"] for check in group
        )
        scores = [check["score"] for check in group if check.get("score") is not None]
        has_score = scores and passed is not None
        message = next(filter(None, (check.get("message") for check in group)), None)
        score_columns = {"passed": passed, "score": fmean(scores) if has_score else None}
        rows.append(group[0] | score_columns | {"message": message})
    is_explained = rows and (success is not False or not all(row["passed"] for row in rows))
    return rows if is_explained else [*rows, {"passed": success, "score": score}]


def build_trial_rows(trial: Row, criteria: Sequence[Row], **costs: Any) -> list[Row]:
    """Return `trial` joined to each of `criteria`, with `costs` on the first row only."""
    return [trial | row | ({} if index else costs) for index, row in enumerate(criteria)]


def count_output_tokens(
    prompt: int, completion: int, reasoning: int | None, total: int | None
) -> int:
    """Return the output tokens including reasoning, which `total` shows to be separate or not."""
    is_separate = reasoning and total == prompt + completion + reasoning
    return completion + (reasoning or 0) if is_separate else completion
