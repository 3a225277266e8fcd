"""Inspect AI's score values and epoch reducers."""

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from evalplan.errors import InputError
from evalplan.harnesses.base import Row
from evalplan.harnesses.inspect_log import get_judges, get_scorer_specs
from evalplan.harnesses.rows import shorten_message, to_score

type Reducer = Callable[[list[float]], float | None]
type Trial = tuple[Row, list[Row]]

_LETTER_SCORES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORD_SCORES = {"yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


class EpochRule(NamedTuple):
    """A reducer and the number of epochs that it combines into one trial: `max/3`."""

    reducer: str
    epoch_count: int

    def __str__(self) -> str:
        return f"{self.reducer}/{self.epoch_count}"

    @classmethod
    def parse(cls, text: str) -> Self:
        reducer, _, count = text.rpartition("/")
        return cls(reducer, int(count))


def list_score_rows(samples: Sequence[dict[str, Any]], spec: dict[str, Any]) -> list[list[Row]]:
    """Return the criterion rows for each sample's `scores`."""
    judges, scorers = get_judges(spec), get_scorer_specs(spec)
    trials = [
        [
            row | {"judge": judges.get(name)} | ({} if row["passed"] else _explain_score(score))
            for name, score in scores.items()
            for row in _list_scorer_rows(name, score.get("value"), scorers.get(name, {}))
        ]
        for scores in samples
    ]
    rows = [row for trial in trials for row in trial]
    # Beside a numeric scorer, a verdict's 1 would be read on that scorer's scale or threshold.
    if any(row["is_numeric"] for row in rows):
        scored = {row["criterion"] for row in rows if row["is_numeric"] or row["is_partial"]}
        for row in rows:
            row["score"] = row["score"] if row["criterion"] in scored else None
    for row in rows:
        del row["is_numeric"], row["is_partial"]
    return trials


def _explain_score(score: dict[str, Any]) -> Row:
    message = shorten_message(score.get("explanation") or score.get("answer"))
    return {"message": message} if message else {}


def _list_scorer_rows(name: str, value: Any, scorer: dict[str, Any]) -> Iterator[Row]:
    if isinstance(value, dict) and (patterns := _list_reported_keys(scorer.get("metrics"))):
        keys = [key for key in value if any(fnmatchcase(key, pattern) for pattern in patterns)]
        value = {key: value[key] for key in keys} or value
    allows_partial = bool((scorer.get("options") or {}).get("partial_credit"))
    for criterion, item in _flatten_value(name, value):
        word = item.lower() if isinstance(item, str) else None
        number = float(item) if isinstance(item, bool) else _WORD_SCORES.get(word or "")
        number = _LETTER_SCORES.get(item, number)
        score: float | str | None
        if number is not None:
            passed, score = None if item == "P" else bool(number), number
        else:
            # The reader parses a numeral, and names any other text in its error.
            passed, score = None, item if isinstance(item, str) else to_score(item)
        yield {
            "criterion": criterion,
            "passed": passed,
            "score": score,
            # C and I say which way is better. A number or a boolean under a key does not.
            "score_group": name if criterion != name and item not in _LETTER_SCORES else None,
            "is_numeric": number is None and score is not None,
            "is_partial": allows_partial or item == "P",
        }


def _list_reported_keys(metrics: Any) -> list[str]:
    """Return the key patterns of `@scorer(metrics={KEY: [...]})`, for which Inspect has figures."""
    groups = metrics if isinstance(metrics, list) else [metrics or {}]
    return [key for group in groups for key, value in group.items() if isinstance(value, list)]


def _flatten_value(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_value(f"{name}.{key}", item)
    else:
        yield name, value


def _get_reducer(name: str, path: Path) -> Reducer:
    reducers: dict[str, Reducer] = {
        "max": max,
        "min": min,
        "median": statistics.median,
        "mode": statistics.mode,
        "majority": _reduce_majority,
    }
    if name in reducers:
        return reducers[name]
    if match := re.fullmatch(r"(at_least|pass_at|pass_k)_(\d+)", name):
        return partial(_reduce_pass_count, match[1], int(match[2]))
    raise InputError(
        f"{path}: the epochs are combined by the custom reducer {name!r}, which evalplan cannot "
        "apply. Use a built-in reducer, or --epochs-reducer mean to make each epoch a trial."
    )


def _reduce_majority(scores: list[float]) -> float | None:
    score, count = Counter(scores).most_common(1)[0]
    return score if 2 * count > len(scores) else None


def _reduce_pass_count(rule: str, k: int, scores: list[float]) -> float | None:
    epoch_count, pass_count = len(scores), sum(score >= 1 for score in scores)
    if rule == "at_least":
        return float(pass_count >= k)
    if epoch_count < k:
        return None
    if rule == "pass_k":
        return math.comb(pass_count, k) / math.comb(epoch_count, k)
    return 1 - math.comb(epoch_count - pass_count, k) / math.comb(epoch_count, k)


def reduce_epochs(epochs: Sequence[Trial], rule: EpochRule, path: Path) -> list[Trial]:
    """Combine each `rule.epoch_count` consecutive epochs of a sample into one trial."""
    reducer, epoch_count = _get_reducer(rule.reducer, path), rule.epoch_count
    blocks = defaultdict(list)
    for columns, rows in sorted(epochs, key=lambda epoch: epoch[0]["sample"]):
        blocks[columns["case_id"], (columns["sample"] - 1) // epoch_count].append((columns, rows))
    trials = []
    for (_, index), block in blocks.items():
        columns = block[0][0] | {"sample": index + 1, "epoch_rule": str(rule)}
        columns["cached"] = all(epoch["cached"] for epoch, _ in block)
        for name in ("dollars", "seconds"):
            values = [epoch[name] for epoch, _ in block]
            columns[name] = None if None in values else sum(values)
        criteria = defaultdict(list)
        # The maximum of fewer epochs is lower, so an unfinished block has no verdict.
        for _, rows in block if len(block) == epoch_count else ():
            for row in rows:
                criteria[row["criterion"]].append(row)
        trials.append((columns, [_reduce_rows(rows, reducer) for rows in criteria.values()]))
    return trials


def _reduce_rows(rows: list[Row], reducer: Reducer) -> Row:
    values = [row["passed"] if row["score"] is None else row["score"] for row in rows]
    scores = [float(value) for value in values if value is not None]
    score = reducer(scores) if scores else None
    is_verdict = score in (0, 1) and any(row["passed"] is not None for row in rows)
    has_score = not is_verdict or any(row["score"] is not None for row in rows)
    outcome = {"passed": bool(score) if is_verdict else None, "score": score if has_score else None}
    return rows[0] | outcome
