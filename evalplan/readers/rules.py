"""Validating `scale`, `threshold` and `criteria`, and turning them into a `Scoring`."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

from evalplan.errors import InputError, format_list
from evalplan.parameters import parse_scale
from evalplan.runs import Scoring, ScoringRule
lazy from evalplan.config import Config, Criterion

type Criteria = Mapping[str, Criterion | Mapping[str, Any]]


def build_scoring(
    scale: object = None, threshold: float | None = None, criteria: Criteria | None = None
) -> Scoring:
    """Return the rules for the arguments of `read_runs`. A criterion inherits what it omits."""
    if threshold is not None and not (isinstance(threshold, Real) and math.isfinite(threshold)):
        raise InputError(f"`threshold` must be a number, not {threshold!r}.")
    default = ScoringRule(None if scale is None else parse_scale(scale), threshold)
    validated = {} if criteria is None else Config().replace(criteria=criteria).criteria
    rules = {
        name: ScoringRule(
            criterion.scale or default.scale,
            default.threshold if criterion.threshold is None else criterion.threshold,
            criterion.weight,
            criterion.direction if "direction" in criterion.model_fields_set else None,
        )
        for name, criterion in validated.items()
    }
    _check_threshold_in_scale(None, default)
    for name, rule in rules.items():
        _check_threshold_in_scale(name, rule)
    return Scoring(default, rules)


def build_suite_scoring(config: Config) -> Scoring:
    """Return the rules of `[suite]` and `[criteria]`."""
    return build_scoring(config.suite.scale, config.suite.threshold, config.criteria)


def match_criteria(scoring: Scoring, names: Collection[str], source: str) -> Scoring:
    """Return `scoring` for a history whose criteria are `names`.

    In a table without criteria, a single criterion's rule applies to every row.

    Raises:
        InputError: A rule names no criterion of the table, as a misspelled one would.
    """
    unknown = [name for name in scoring.overrides if name not in names]
    if not unknown:
        return scoring
    if not names and len(unknown) == 1:
        return replace(scoring, default=scoring.criteria[unknown[0]])
    found = f"The criteria are {format_list(sorted(names), 20)}."
    raise InputError(
        f"{source}: `criteria` sets how {unknown[0]!r} is scored, but no row has that criterion. "
        f"{found if names else 'There is no column criterion.'}"
    )


def format_setting(criterion: str, setting: str) -> str:
    """Return where to write `setting`, such as `scale = [0, 1]`, for an error message."""
    name = criterion if criterion.isidentifier() and criterion.isascii() else json.dumps(criterion)
    return f"{setting} under [criteria.{name}] in evalplan.toml (in Python, `criteria`)"


def _check_threshold_in_scale(name: str | None, rule: ScoringRule) -> None:
    scale, threshold = rule.scale, rule.threshold
    if scale is None or threshold is None or scale.low <= threshold <= scale.high:
        return
    cause = f"{threshold:g}, is outside the scale of {scale.low:g} to {scale.high:g}."
    if name is None:
        raise InputError(f"`threshold`, {cause}")
    example = format_setting(name, f"threshold = {(scale.low + scale.high) / 2:g}")
    raise InputError(f"The threshold for {name!r}, {cause} Give it its own: {example}.")
