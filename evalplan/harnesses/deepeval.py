"""The adapter for DeepEval. A case is identified by its name, or else by its input."""

import ast
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from evalplan.errors import InputError
from evalplan.harnesses import pytest
from evalplan.harnesses.base import (
    Harness,
    RepeatMode,
    Request,
    ResultFile,
    Row,
    compute_digest,
    format_id_lines,
    list_cases_with_same_selector,
)
from evalplan.harnesses.pytest_plugin import TRIAL_SEPARATOR
from evalplan.harnesses.rows import (
    UNKNOWN_MODEL,
    build_criterion_rows,
    build_id_columns,
    build_trial_rows,
    extract_metadata_columns,
    is_outage,
    number_occurrences,
    shorten_message,
    to_score,
)
from evalplan.runs import Runs
from evalplan.tables import documents
from evalplan.tables.output import write_text

_POSITIONAL_NAME = re.compile(r"(conversational_)?test_case_\d+")
_FILE_TIME = re.compile(r"(\d{4})(\d\d)(\d\d)_(\d\d)(\d\d)(\d\d)")
_CASE_LISTS = ("testCases", "conversationalTestCases")
_SPAN_LISTS = ("baseSpans", "agentSpans", "llmSpans", "retrieverSpans", "toolSpans")
_GRADER_FRAME = re.compile(r"deepeval[/\\]evaluate[/\\]execute")
_REQUESTED_CASES_NAME = "deepeval_cases.json"
# `reconcile_results` adds these keys to a case: pytest's verdict, and the id in the history.
_OUTCOME_KEY, _CASE_ID_KEY = "pytestOutcome", "evalplanCaseId"
_MESSAGE_KEY = "pytestMessage"


class DeepEval(Harness):
    """Reads saved test runs, and selects and repeats tests through `pytest_plugin`."""

    name = "deepeval"
    finished = (0, 1)
    repeat_mode = RepeatMode.PER_CASE
    example_command = ("deepeval", "test", "run", "test_suite.py")
    records_usage = True
    can_list = True

    def recognises(self, file: ResultFile) -> bool:
        return bool({"testRunData", *_CASE_LISTS} & file.json.keys())

    def is_companion(self, path: Path) -> bool:
        return path.name in (".latest_run_full.json", ".deepeval-cache.json")

    def describe_unsupported(self, file: ResultFile) -> str | None:
        if file.json.keys() == {"testRunLink"}:
            return (
                "DeepEval uploaded this run and kept only a link. Set DEEPEVAL_RESULTS_FOLDER, "
                "or give .deepeval/.latest_run_full.json."
            )
        return None

    def results(self, file: ResultFile) -> Iterator[Row]:
        cases = list(_list_cases(file))
        inverted = {
            metric["name"]
            for _, _, test in cases
            for metric in _list_metrics(test)
            if _is_lower_better(metric)
        }
        trials = defaultdict(list)
        for columns, name, test in cases:
            trials[columns["case_id"], columns["sample"]].append((columns, name, test))
        for parts in trials.values():
            columns, name, test = parts[0]
            trial = {"category": next(iter(test.get("tags") or ()), None)}
            trial |= extract_metadata_columns(
                test.get("metadata") or test.get("additionalMetadata")
            )
            trial |= columns | {"selector": name}
            trial["test_file"] = _get_test_run(file.json).get("testFile")
            if _CASE_ID_KEY not in test:
                trial["input_hash"] = compute_digest(_get_input(test))
            tests = [part[2] for part in parts]
            yield from build_trial_rows(trial, _list_criteria(tests, inverted), **_get_costs(tests))

    def usage(self, file: ResultFile) -> Iterator[Row]:
        for columns, _, test in _list_cases(file):
            if test.get("inputTokenCount") is not None or test.get("tokenCost"):
                answers = [test | {"model": columns["system"]}]
            else:
                answers = (test.get("trace") or {}).get("llmSpans") or []
            for answer in answers:
                yield columns | _convert_call(
                    "answer", answer.get("model") or UNKNOWN_MODEL, answer
                )
            # A cost of 0 is a hit in DeepEval's cache or a model without a price, and the file
            # does not say which. It is therefore a call, whose tokens may be unknown.
            for metric in _list_metrics(test):
                if model := metric.get("evaluationModel"):
                    call = _convert_call("judge", model, metric)
                    yield columns | call | {"criterion": metric["name"]}

    def subset_text(self, ids: Sequence[str], runs: Runs) -> str:
        """Return pytest node ids, or the case ids if the results came from `evaluate()`."""
        files = runs.get_latest("test_file")
        if (files[list(ids)] == "").any():
            return format_id_lines(ids)
        list_functions = cache(_list_test_functions)
        names, node_ids = runs.get_latest("selector"), Counter[str]()
        for case_id, count in Counter(ids).items():
            file = files[case_id]
            function, bracket, parameters = names[case_id].partition("[")
            found = list_functions(Path(file.partition("::")[0])).get(function)
            if not found:
                raise InputError(
                    f"No test {function!r} in {file}. Run this where the tests are run. If the "
                    "cases have names of their own, select plain ids and filter the cases by them."
                )
            node_ids |= Counter({node + bracket + parameters: count for node in found})
        return format_id_lines(node_ids.elements())

    def describe_repeats(self, ids: Sequence[str], runs: Runs) -> str:
        if (runs.get_latest("test_file")[list(ids)] == "").any():
            return "Give `evaluate()` one test case with a fresh answer for each line."
        return pytest.REPEAT_INSTRUCTION

    def request(self, ids: Sequence[str], runs: Runs, scratch: Path, out: Path) -> Request:
        names, counts = runs.get_latest("selector"), Counter[str]()
        case_ids: dict[str, list[str]] = {}
        for case_id, count in Counter(ids).items():
            counts |= Counter({names[case_id]: count})  # One test may assert several cases.
            case_ids.setdefault(names[case_id], []).append(case_id)
        write_text(scratch / _REQUESTED_CASES_NAME, json.dumps(case_ids))
        environment = pytest.install_plugin(counts.elements(), scratch) | _get_output_variables(out)
        return Request((), environment, list_cases_with_same_selector(ids, runs))

    def request_suite(self, runs: Runs, scratch: Path, out: Path) -> Request:
        case_ids = defaultdict(list)
        for case_id, name in runs.get_latest("selector").items():
            case_ids[name].append(case_id)
        write_text(scratch / _REQUESTED_CASES_NAME, json.dumps(case_ids))
        return Request((), pytest.install_plugin(None, scratch) | _get_output_variables(out))

    def request_cases(self, scratch: Path, out: Path) -> Request:
        environment = pytest.request_collection(scratch).environment
        return Request((), {**environment, **_get_output_variables(out)})

    def read_cases(self, scratch: Path, out: Path, known_ids: Collection[str]) -> Iterator[Row]:
        """A test builds its input as it runs, so the listing has no hashes."""
        for test in pytest.read_collection(scratch):
            yield {"case_id": test["name"], "selector": test["name"]}

    def reconcile_results(self, scratch: Path, out: Path, exit_status: int) -> None:
        """Add pytest's failures, because DeepEval saves only what `assert_test` saw."""
        if failures := pytest.read_failures(scratch):
            path = min(out.glob("test_run_*.json"), default=None)
            run = documents.read_json(path) if path else {}
            _merge_failures(run, failures, documents.read_json(scratch / _REQUESTED_CASES_NAME))
            path = path or out / f"test_run_{datetime.now():%Y%m%d_%H%M%S}.json"
            write_text(path, json.dumps(run))
        super().reconcile_results(scratch, out, exit_status)


def _get_output_variables(out: Path) -> dict[str, str]:
    return {"DEEPEVAL_RESULTS_FOLDER": str(out), "DEEPEVAL_LOCAL_STORE": "json"}


def _merge_failures(
    run: dict[str, Any], failures: list[dict[str, str]], case_ids: dict[str, list[str]]
) -> None:
    for failure in failures:
        tests = [test for test in _list_tests(run) if test.get("name") == failure["name"]]
        if any(test.get("success") is False or _OUTCOME_KEY in test for test in tests):
            continue
        if not tests:
            name = failure["name"].partition(TRIAL_SEPARATOR)[0]
            keys = case_ids.get(name, [name])
            tests = [{"name": failure["name"], _CASE_ID_KEY: key} for key in keys]
            run["testCases"] = [*(run.get("testCases") or ()), *tests]
        is_error = (
            failure["phase"] != "call"
            or is_outage(failure["message"])
            or _GRADER_FRAME.search(failure["traceback"])
        )
        for test in tests:
            test[_OUTCOME_KEY] = "error" if is_error else "failed"
            test[_MESSAGE_KEY] = failure["message"]


def _get_test_run(content: dict[str, Any]) -> dict[str, Any]:
    return content.get("testRunData", content)


def _list_tests(run: dict[str, Any]) -> list[dict[str, Any]]:
    return [test for key in _CASE_LISTS for test in run.get(key) or ()]


def _list_cases(file: ResultFile) -> Iterator[tuple[Row, str, dict[str, Any]]]:
    """Yield the run, system and case id of each test case, with the name that selects it."""
    run = _get_test_run(file.json)
    tests = _list_tests(run)
    names = _remove_repeat_ids(list(map(_get_name, tests)), tests)
    saved = [pair for pair in zip(names, tests, strict=True) if _CASE_ID_KEY not in pair[1]]
    saved_ids = iter(
        build_id_columns(
            [name for name, _ in saved],
            [_get_input(test) for _, test in saved],
            [test.get("expectedOutput") or test.get("expectedOutcome") for _, test in saved],
        )
    )
    ids = [
        {"case_id": test[_CASE_ID_KEY]} if _CASE_ID_KEY in test else next(saved_ids)
        for test in tests
    ]
    time = _FILE_TIME.search(file.path.stem)
    columns = {
        "timestamp": time and "{}-{}-{}T{}:{}:{}".format(*time.groups()),
        "system": (run.get("hyperparameters") or {}).get("model"),
    }
    # One test may assert a case twice with different metrics, which is one trial.
    numbers = number_occurrences(
        (case["case_id"], frozenset(metric["name"] for metric in _list_metrics(test)))
        for case, test in zip(ids, tests, strict=True)
    )
    for case, number, name, test in zip(ids, numbers, names, tests, strict=True):
        sample = (test.get("name") or "").partition(TRIAL_SEPARATOR)[2] or str(number)
        yield columns | case | {"sample": sample}, name, test


def _remove_repeat_ids(names: list[str], tests: list[dict[str, Any]]) -> list[str]:
    """Remove the suffix of `-r`. Parameters can look alike, so two steps must share an input."""
    parsed = list(map(pytest.parse_repeat_id, names))
    steps: dict[tuple[str, int, str], set[int]] = {}
    for (name, step, count), test in zip(parsed, tests, strict=True):
        steps.setdefault((name, count, compute_digest(_get_input(test))), set()).add(step)
    repeated = {
        (name.partition("[")[0], count) for (name, count, _), s in steps.items() if len(s) > 1
    }
    return [
        name if (name.partition("[")[0], count) in repeated else original
        for original, (name, _, count) in zip(names, parsed, strict=True)
    ]


def _get_input(test: dict[str, Any]) -> Any:
    """Return the prompt, without the system's replies, which differ between runs."""
    turns = [turn["content"] for turn in test.get("turns") or () if turn["role"] == "user"]
    return test.get("input") or test.get("scenario") or turns


def _get_name(test: dict[str, Any]) -> str:
    name = (test.get("name") or "").partition(TRIAL_SEPARATOR)[0]
    is_stable = name and not _POSITIONAL_NAME.fullmatch(name)
    return name if is_stable else f"input#{compute_digest(_get_input(test))}"


def _list_metrics(test: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the metrics, classifiers and expectations of the case, its trace and its spans."""
    metrics = [*(test.get("metricsData") or ()), *(test.get("classifications") or ())]
    if expectations := test.get("expectationsData"):
        metrics.append(expectations | {"name": "Expectations"})
    trace, names = test.get("trace") or {}, {metric["name"] for metric in metrics}
    metrics += [metric for metric in trace.get("metricsData") or () if metric["name"] not in names]
    return metrics + [
        metric | {"name": f"{span.get('name')}: {metric['name']}"}
        for key in _SPAN_LISTS
        for span in trace.get(key) or ()
        for metric in span.get("metricsData") or ()
    ]


def _is_lower_better(metric: dict[str, Any]) -> bool:
    score, threshold = to_score(metric.get("score")), to_score(metric.get("threshold"))
    if score is None or threshold is None or metric.get("error") or metric.get("success") is None:
        return False
    return score < threshold if metric["success"] else score > threshold


def _list_criteria(tests: list[dict[str, Any]], inverted: set[str]) -> list[Row]:
    outcomes = {test.get(_OUTCOME_KEY) for test in tests}
    metrics = [
        metric for test in tests for metric in _list_metrics(test) if not metric.get("flaky")
    ]
    checks, score_checks = [], []
    for metric in metrics:
        # The score of a metric such as toxicity would reverse a comparison of mean scores.
        has_score = not metric.get("error") and metric["name"] not in inverted
        check = {
            "criterion": metric["name"],
            "passed": None if metric.get("error") else metric.get("success"),
            "score": to_score(metric.get("score")) if has_score else None,
            "judge": metric.get("evaluationModel"),
            "message": None
            if metric.get("success")
            else shorten_message(metric.get("error") or metric.get("reason")),
        }
        if metric.get("success") is not None or metric.get("threshold") is not None:
            checks.append(check)
        elif check["score"] is not None:
            score_checks.append(check)
    message = next((shorten_message(t[_MESSAGE_KEY]) for t in tests if _MESSAGE_KEY in t), None)
    if "error" in outcomes:
        return [{"passed": None, "message": message}]
    if "failed" in outcomes:  # Without scores, so that it also counts against a mean score.
        rows = build_criterion_rows(False, checks + score_checks)
        return [row | {"passed": False, "score": None, "message": message} for row in rows]
    verdicts = [test.get("success") for test in tests]
    success = False if False in verdicts else True if True in verdicts else None
    if checks:  # A metric without a threshold fails nothing.
        return build_criterion_rows(success, checks + [c | {"passed": True} for c in score_checks])
    # A case whose metrics were all skipped is saved as a success.
    unique_scores = {check["criterion"]: check for check in score_checks}
    return list(unique_scores.values()) or [{"passed": False if success is False else None}]


def _get_costs(tests: list[dict[str, Any]]) -> Row:
    """Give dollars only if the answer and every judge have a price, so that none is partial."""
    costs = [tests[0].get("tokenCost")] + [
        metric.get("evaluationCost")
        for test in tests
        for metric in _list_metrics(test)
        if metric.get("evaluationModel")
    ]
    times = [tests[0].get("completionTime"), *(test.get("runDuration") for test in tests)]
    return {
        "dollars": sum(costs) if all(costs) else None,
        "seconds": sum(filter(None, times)) or None,
    }


def _convert_call(role: str, model: str, part: dict[str, Any]) -> Row:
    tokens = part.get("inputTokenCount"), part.get("outputTokenCount")
    return {
        "role": role,
        "model": model,
        "status": "error" if part.get("error") else "ok",
        # A model that reports no usage leaves both counts at 0.
        "input_tokens": tokens[0] if any(tokens) else None,
        "output_tokens": tokens[1] if any(tokens) else None,
    }


def _list_test_functions(root: Path) -> dict[str, list[str]]:
    """Return the node ids of the functions under `root` by name, which is all DeepEval saves."""
    node_ids: dict[str, list[str]] = {}

    def visit(parent: ast.Module | ast.ClassDef, node_id: str) -> None:
        for child in parent.body:
            if isinstance(child, ast.ClassDef):
                visit(child, f"{node_id}::{child.name}")
            elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
                node_ids.setdefault(child.name, []).append(f"{node_id}::{child.name}")

    paths = [root] if root.is_file() else [*root.rglob("test_*.py"), *root.rglob("*_test.py")]
    for path in sorted(set(paths)):
        visit(ast.parse(path.read_bytes(), path), path.as_posix())
    return node_ids
