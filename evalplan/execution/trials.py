"""Conversion of a harness's validated results to the `Trial` objects of a gate."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from evalplan.execution.rerun import redact_secrets
from evalplan.harnesses.rows import shorten_message
from evalplan.parameters import Scale
from evalplan.regression.executor import Score, Trial
from evalplan.regression.trials import align_candidate
from evalplan.runs import Runs


def build_trials(
    baseline_runs: Runs, results: Runs, log_path: Path, environment: Mapping[str, str]
) -> Iterator[tuple[str, Trial]]:
    """Yield each trial with its case id, and without the secrets of `environment`."""
    table, scale = results.table, baseline_runs.scale
    columns = table.reindex(columns=["case_id", "criterion", results.metric_column, "message"])
    columns["sample"] = table["sample"].cat.codes if "sample" in table else 0
    details = defaultdict(list)
    for case_id, *row, sample in columns.itertuples(index=False):
        details[case_id, sample].append(row)
    # `align_candidate` has the trials in this order too: by case, and then by sample.
    keys = sorted(details, key=lambda key: (results.case_ids.get_loc(key[0]), key[1]))
    path = log_path.relative_to(Path.cwd()) if log_path.is_relative_to(Path.cwd()) else log_path
    for key, unit_score in zip(keys, align_candidate(baseline_runs, results)["score"], strict=True):
        rows = details[key]
        criteria = {
            name: _convert_score(value, scale and Scale(0.0, 1.0))
            for name, value, _ in rows
            if isinstance(name, str)
        }
        worst_first = sorted(rows, key=lambda row: 0.5 if math.isnan(row[1]) else row[1])
        first_text = next((text for *_, text in worst_first if isinstance(text, str)), "")
        message = shorten_message(redact_secrets(first_text, environment))
        yield key[0], Trial(_convert_score(unit_score, scale), criteria, message, path.as_posix())


def _convert_score(unit_score: float, scale: Scale | None) -> Score:
    if math.isnan(unit_score):
        return None
    if scale is None:
        return bool(unit_score == 1)
    return float(min(max(scale.low + scale.span * unit_score, scale.low), scale.high))
