"""The adapter for pydantic-evals, and the two calls that connect a script to the gate."""

import json
import os
import re
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

lazy from pydantic_core import to_jsonable_python
lazy from pydantic_evals import Dataset
lazy from pydantic_evals.reporting import EvaluationReport, EvaluationReportAdapter

from evalplan.errors import InputError, format_list
from evalplan.harnesses.base import (
    Harness,
    RepeatMode,
    Request,
    ResultFile,
    Row,
    compute_digest,
    format_id_lines,
)
from evalplan.harnesses.rows import (
    UNKNOWN_MODEL,
    build_trial_rows,
    disambiguate_names,
    extract_metadata_columns,
    number_occurrences,
    read_records,
    shorten_message,
    to_score,
)
from evalplan.runs import Runs
from evalplan.tables.output import write_text

_LISTING_VARIABLE, _LISTING_NAME = "EVALPLAN_LISTING", "cases.jsonl"
_UNKNOWN_JUDGE = "pydantic-evals's judge"
_JUDGE_EVALUATORS = ("LLMJudge", "GEval")
# A case's `metrics` have the names of the OpenTelemetry attributes that they were summed from.
_TOKEN_METRICS = {
    "input_tokens": ("input_tokens",),
    "output_tokens": ("output_tokens",),
    "cached_input_tokens": ("cache_read.input_tokens", "cache_read_tokens"),
    "cache_write_tokens": ("cache_creation.input_tokens", "cache_write_tokens"),
}


def select_cases[D: Dataset[Any, Any, Any]](dataset: D) -> D:
    """Return the cases that `evalplan gate` requested, with one copy for each trial.

    Args:
        dataset: The whole suite.

    Returns:
        The cases named in the file `$EVALPLAN_CASES`, or `dataset` itself if that is not set.
        While the gate only lists the cases, there are none.

    Example:
        >>> from pydantic_evals import Case, Dataset
        >>> from evalplan.harnesses.pydantic_evals import select_cases
        >>> len(select_cases(Dataset(name="qa", cases=[Case(name="a", inputs=1)])).cases)
        1
    """
    if not (path := os.environ.get("EVALPLAN_CASES")):
        return dataset
    cases = {}
    for number, case in enumerate(dataset.cases, 1):
        named = copy(case)
        named.name = case.name or f"Case {number}"  # The name that it has in a full run.
        cases[named.name.strip()] = named
    if listing_path := os.environ.get(_LISTING_VARIABLE):
        with Path(listing_path).open("a", encoding="utf-8") as file:
            for name, case in cases.items():
                record = {"name": name, "inputs": case.inputs, "metadata": case.metadata}
                file.write(json.dumps(to_jsonable_python(record, fallback=repr)) + "\n")
        return dataset.model_copy(update={"cases": []})
    ids = Path(path).read_text(encoding="utf-8").splitlines()
    if not cases.keys() & ids:
        raise InputError(f"`dataset` has none of the requested cases: {format_list(ids)}.")
    return dataset.model_copy(update={"cases": [cases[name] for name in ids if name in cases]})


def save_report(report: EvaluationReport[Any, Any, Any], directory: str | Path) -> Path:
    """Save `report` as JSON with the current time, which pydantic-evals does not record.

    Args:
        report: The result of `Dataset.evaluate`.
        directory: The output directory. Under `evalplan gate`, `$EVALPLAN_OUT` replaces it.

    Returns:
        The path of the new file.

    Example:
        >>> import tempfile
        >>> from pydantic_evals import Case, Dataset
        >>> from evalplan.harnesses.pydantic_evals import save_report
        >>> dataset = Dataset(name="qa", cases=[Case(name="a", inputs="hello")])
        >>> report = dataset.evaluate_sync(str.upper, progress=False)
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     save_report(report, directory).suffix
        '.json'
    """
    now = datetime.now(UTC)
    content = EvaluationReportAdapter.dump_python(report, mode="json", fallback=repr)
    output_directory = Path(os.environ.get("EVALPLAN_OUT") or directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / f"report_{now:%Y%m%dT%H%M%S.%f}.json"
    return write_text(path, json.dumps(content | {"timestamp": now.isoformat()}))


class PydanticEvals(Harness):
    """Reads a serialized `EvaluationReport`. The script selects with `select_cases`."""

    name = "pydantic-evals"
    finished = (0, 1)
    repeat_mode = RepeatMode.PER_CASE
    example_command = ("python", "evals.py")
    can_list = True
    has_program = False

    def recognises(self, file: ResultFile) -> bool:
        cases, failures = file.json.get("cases"), file.json.get("failures")
        if not isinstance(cases, list) or "name" not in file.json:
            return False
        if cases:
            return isinstance(cases[0], dict) and {"assertions", "scores"} <= cases[0].keys()
        return isinstance(failures, list)

    def matches_command(self, command: Sequence[str]) -> bool:
        """The library has no program of its own, so any script may be the harness."""
        return True

    def results(self, file: ResultFile) -> Iterator[Row]:
        for columns, case in _list_cases(file):
            labels = {name: label["value"] for name, label in (case.get("labels") or {}).items()}
            trial = extract_metadata_columns(labels) | extract_metadata_columns(
                case.get("metadata")
            )
            trial |= columns | {"input_hash": compute_digest(case.get("inputs"))}
            trial["message"] = shorten_message(case.get("error_message"))
            cost = None if _list_judges(case) else (case.get("metrics") or {}).get("cost")
            criteria = _list_criteria(case) or [{"passed": None}]
            yield from build_trial_rows(
                trial, criteria, dollars=cost or None, seconds=case.get("total_duration")
            )

    def usage(self, file: ResultFile) -> Iterator[Row]:
        for columns, case in _list_cases(file):
            metrics = case.get("metrics") or {}
            tokens = {
                column: next((metrics[key] for key in keys if key in metrics), None)
                for column, keys in _TOKEN_METRICS.items()
            }
            tokens["call_count"] = metrics.get("requests") or None
            yield columns | {"role": "answer", "model": columns["system"] or UNKNOWN_MODEL} | tokens
            for judge in _list_judges(case):  # A report has no token counts for its evaluators.
                yield columns | {"role": "judge", "model": judge}

    def subset_text(self, ids: Sequence[str], runs: Runs) -> str:
        return format_id_lines(ids)

    def describe_repeats(self, ids: Sequence[str], runs: Runs) -> str:
        return "Set EVALPLAN_CASES to the file of ids. `select_cases` runs one trial for each line."

    def request(self, ids: Sequence[str], runs: Runs, scratch: Path, out: Path) -> Request:
        path = write_text(scratch / "pydantic_evals_cases.txt", self.subset_text(ids, runs))
        return Request(environment={"EVALPLAN_CASES": str(path), "EVALPLAN_OUT": str(out)})

    def request_suite(self, runs: Runs, scratch: Path, out: Path) -> Request:
        return Request(environment={"EVALPLAN_CASES": "", "EVALPLAN_OUT": str(out)})

    def request_cases(self, scratch: Path, out: Path) -> Request:
        return Request(environment={_LISTING_VARIABLE: str(scratch / _LISTING_NAME)})

    def read_cases(self, scratch: Path, out: Path, known_ids: Collection[str]) -> Iterator[Row]:
        for case in read_records(scratch / _LISTING_NAME):
            ids = {"case_id": case["name"], "input_hash": compute_digest(case["inputs"])}
            yield extract_metadata_columns(case["metadata"]) | ids

    def reconcile_results(self, scratch: Path, out: Path, exit_status: int) -> None:
        if exit_status == 0 and not any(out.iterdir()):
            raise InputError(
                "the script saved no report. Call select_cases and save_report from "
                "evalplan.harnesses.pydantic_evals in it."
            )
        super().reconcile_results(scratch, out, exit_status)


def _list_cases(file: ResultFile) -> Iterator[tuple[Row, dict[str, Any]]]:
    """Yield each case, including those whose task raised, with its run, system and id."""
    cases = [*file.json["cases"], *(file.json.get("failures") or ())]
    names = [case.get("source_case_name") or case["name"] for case in cases]
    metadata = file.json.get("experiment_metadata") or {}
    systems = (metadata[key] for key in ("system", "model") if isinstance(metadata.get(key), str))
    run = {"timestamp": file.json.get("timestamp"), "system": next(systems, None)}
    ids = disambiguate_names(names, [case.get("inputs") for case in cases])
    for case_id, sample, case in zip(ids, number_occurrences(ids), cases, strict=True):
        yield run | {"case_id": case_id, "sample": sample}, case


def _list_criteria(case: dict[str, Any]) -> list[Row]:
    """Assertions decide a case. Beside them, a score is reported and fails nothing."""
    assertions, scores = case.get("assertions") or {}, case.get("scores") or {}
    rows: dict[str, Row] = {
        name: {"passed": bool(result["value"]), "judge": _get_judge(result)}
        for name, result in assertions.items()
    }
    for name, result in scores.items():
        outcome: Row = {"passed": bool(assertions) or None, "score": to_score(result["value"])}
        rows[name] = outcome | {"judge": _get_judge(result)}
    for failure in case.get("evaluator_failures") or ():
        rows[failure["name"]] = {
            "passed": None,
            "message": shorten_message(failure.get("error_message")),
        }
    for name, result in (assertions | scores).items():
        if result["value"] is not True and result.get("reason"):
            rows[name]["message"] = shorten_message(result["reason"])
    return [{"criterion": name} | row for name, row in rows.items()]


def _get_judge(result: dict[str, Any]) -> str | None:
    arguments = (result.get("source") or {}).get("arguments")
    model = arguments.get("model") if isinstance(arguments, dict) else None
    return re.sub(r"^([\w-]+):", r"\1/", model) if isinstance(model, str) else None


def _list_judges(case: dict[str, Any]) -> list[str]:
    """Return the model of each evaluator that calls one. An evaluator may give several results."""
    results = [
        result
        for key in ("assertions", "scores", "labels")
        for result in case.get(key, {}).values()
    ]
    judges = {
        compute_digest(result["source"]): _get_judge(result) or _UNKNOWN_JUDGE
        for result in results
        if _get_judge(result) or (result.get("source") or {}).get("name") in _JUDGE_EVALUATORS
    }
    return list(judges.values())
