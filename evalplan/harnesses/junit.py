"""The adapter for JUnit XML from any test runner. A case is `classname::name`."""

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

import pandas as pd

from evalplan.errors import HarnessError, InputError
from evalplan.harnesses.base import Harness, Request, ResultFile, Row, format_id_lines
from evalplan.harnesses.pytest_plugin import HASH_PROPERTY
from evalplan.harnesses.rows import (
    UNKNOWN_MODEL,
    build_trial_rows,
    combine_verdicts,
    extract_metadata_columns,
    is_outage,
    number_occurrences,
    shorten_message,
)
from evalplan.runs import Runs
from evalplan.tables import documents
from evalplan.tables.output import write_text

#: The name of the suite in the JUnit files that evalplan writes, which are not results.
OWN_SUITE = "evalplan"

_TOKEN_KEYS = (
    "input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens",
    "cache_write_1h_tokens",
)  # fmt: skip
_PASSING_SCORES_NAME = "passing_scores.json"
_CALL_KEYS = ("role", "model", "provider", "service_tier", "batch")
_GO_TEST_NAME = re.compile(r"(Test|Example|Fuzz|Benchmark)\S*")
# Go's and jest's reporters list a package or a file that could not run as if it were a test.
_LOAD_FAILURE = re.compile(r"\[(build|setup) failed\]|TestMain|Test suite failed to run.*")

type Properties = list[tuple[str, str]]


@dataclass(frozen=True)
class Testcase:
    """One trial of a test. `suite_index` numbers the `testsuite` elements of the file."""

    case_id: str
    passed: bool | None
    element: Element
    suite: Element
    suite_index: int
    properties: Properties

    def get_property(self, name: str) -> str | None:
        """Return the test's last value of a property, or else its suite's."""
        return dict(_list_properties(self.suite) + self.properties).get(name)


class JUnit(Harness):
    """Reads JUnit XML from jest, vitest, Go and Java. The command selects the cases itself."""

    name = "junit"
    finished = (0, 1)
    can_select = False
    example_command: tuple[str, ...] = ("npx", "jest", "--reporters=jest-junit")

    def recognises(self, file: ResultFile) -> bool:
        return file.suffix == ".xml"

    def is_companion(self, path: Path) -> bool:
        return path.name in ("failsafe-summary.xml", "testng-results.xml", "testng-failed.xml")

    def matches_command(self, command: Sequence[str]) -> bool:
        return any(Path(word).stem in ("jest", "gotestsum") for word in command)

    def results(self, file: ResultFile) -> Iterator[Row]:
        for test, columns in self._list_cases(file):
            # A dotted suite property is a setting of Java's or Go's runtime.
            shared = {key: value for key, value in _list_properties(test.suite) if "." not in key}
            trial: Row = {"category": test.element.get("classname") or ""}
            trial |= extract_metadata_columns(shared | dict(test.properties))
            trial |= columns | {
                "system": _get_system(test),
                "long_id": _get_long_id(test),
                "judge": test.get_property("judge"),
                "cached": test.get_property("cached"),
                "replayed": test.get_property("replayed") or False,
                "test_outcome": {True: "passed", False: "failed", None: None}[test.passed],
                "test_file": test.element.get("file"),
                "input_hash": test.get_property(HASH_PROPERTY),
                "message": None if test.passed else _get_message(test.element),
            }
            seconds = test.get_property("seconds") or _parse_time(test.element.get("time"))
            dollars = test.get_property("dollars")
            yield from build_trial_rows(
                trial, _list_criteria(test), dollars=dollars, seconds=seconds
            )

    def usage(self, file: ResultFile) -> Iterator[Row]:
        for test, columns in self._list_cases(file):
            for call in _list_calls(test):
                yield columns | call | {"model": call.get("model") or UNKNOWN_MODEL}

    def _list_cases(self, file: ResultFile) -> Iterator[tuple[Testcase, Row]]:
        tests = self.list_trials(file)
        for test, number in zip(tests, number_occurrences(map(_get_trial_key, tests)), strict=True):
            label = test.get_property("sample")
            sample = number if label is None else label + f".{number}" * (number > 1)
            yield test, _get_case_columns(test, file.path) | {"sample": sample}

    def subset_text(self, ids: Sequence[str], runs: Runs) -> str:
        return format_id_lines(dict.fromkeys(ids))

    def request(self, ids: Sequence[str], runs: Runs, scratch: Path, out: Path) -> Request:
        save_passing_scores(runs, scratch)
        path = str(out / "results.xml")
        environment = {"JEST_JUNIT_OUTPUT_FILE": path, "GOTESTSUM_JUNITFILE": path}
        # `go test` replays the output of a package that passed, unless it is given a count.
        environment["GOFLAGS"] = f"{os.environ.get('GOFLAGS', '')} -count=1".strip()
        return Request(environment=environment)

    def request_suite(self, runs: Runs, scratch: Path, out: Path) -> Request:
        """An empty variable tells a command that filters by it to run every test."""
        request = self.request((), runs, scratch, out)
        return Request(environment={**request.environment, "EVALPLAN_CASES": ""})

    def reconcile_results(self, scratch: Path, out: Path, exit_status: int) -> None:
        paths = sorted(out.rglob("*.xml"))
        if exit_status == 0 or not paths:
            return
        tests = [test for path in paths for test in read_testcases(ResultFile(path))]
        if not any(child.tag in ("failure", "error") for test in tests for child in test.element):
            raise HarnessError(
                f"it ended with exit status {exit_status}, but its results show no failed test."
            )
        if (scores_path := scratch / _PASSING_SCORES_NAME).is_file():
            for path in paths:
                self._remove_contradicted_scores(path, documents.read_json(scores_path))

    def _remove_contradicted_scores(self, path: Path, passing_scores: dict[str, float]) -> None:
        """A test that fails with a score that always passed has failed another assertion.

        Its score is removed, so that the failure also counts under `scale` and `threshold`.
        """
        file = ResultFile(path)
        for test in self.list_trials(file):
            scores = pd.to_numeric(_list_scores(test), errors="coerce")
            lowest = passing_scores.get(test.case_id, math.inf)
            if test.passed is False and len(scores) and (scores >= lowest).all():
                for element in test.element.iterfind("properties/property[@name='score']"):
                    element.set("value", "")
        write_text(path, tostring(file.xml, encoding="unicode"))

    def list_trials(self, file: ResultFile) -> list[Testcase]:
        """Return the trials in `file`, in which equal ids are repeats of one case."""
        tests = read_testcases(file)
        suites = defaultdict(list)
        for test in tests:
            suites[test.suite_index].append(test)
        tests = [
            test
            for suite in suites.values()
            for test in (_merge_go_parents(suite) if _is_go(suite) else _number_namesakes(suite))
        ]
        return _qualify_by_suite(tests, file.path)


def save_passing_scores(runs: Runs, scratch: Path) -> None:
    """Save each case's lowest passing score, unless it has also failed with a score as high."""
    if {"score", "test_outcome"} <= set(runs.table):
        passed, failed = (
            runs.table[runs.table["test_outcome"] == outcome].groupby("case_id", observed=False)
            for outcome in ("passed", "failed")
        )
        lowest = passed["score"].min().mask(failed["score"].max() >= passed["score"].min())
        write_text(scratch / _PASSING_SCORES_NAME, json.dumps(lowest.dropna().to_dict()))


def read_testcases(file: ResultFile) -> list[Testcase]:
    """Return every `testcase` element that describes a test."""
    root, path = file.xml, file.path
    if root.tag not in ("testsuites", "testsuite"):
        raise InputError(f"{path}: not JUnit XML, because it starts with <{root.tag:.40}>.")
    # Node's own test runner puts top-level tests directly under `testsuites`.
    suites = [element for element in root.iter() if element.tag in ("testsuites", "testsuite")]
    return [
        Testcase(
            _get_case_id(element, suite),
            _get_verdict(element),
            element,
            suite,
            index,
            _list_properties(element),
        )
        for index, suite in enumerate(suites)
        if suite.get("name") != OWN_SUITE
        for element in suite.iterfind("testcase")
        if _is_test(element, suite)
    ]


def _is_test(element: Element, suite: Element) -> bool:
    """An interrupted run leaves an entry without a name, and a load failure one for its file."""
    name = element.get("name")
    if not name or _LOAD_FAILURE.fullmatch(name):
        return False
    if name == element.get("classname") == suite.get("name") and re.search(r"\.\w*[jt]sx?$", name):
        return False
    return not any(child.get("message", "").startswith("collection ") for child in element)


def _get_case_id(element: Element, suite: Element) -> str:
    name, classname = element.get("name", ""), element.get("classname")
    if classname == name:  # jest's default. Only the file or the suite tells two titles apart.
        classname = element.get("file") or suite.get("file") or suite.get("name")
    return f"{classname}::{name.strip()}" if classname else name


def _list_properties(element: Element) -> Properties:
    return [
        (child.get("name", ""), child.get("value", child.text or ""))
        for child in element.iterfind("properties/property")
    ]


def _get_verdict(element: Element) -> bool | None:
    return combine_verdicts([True, *map(_get_child_verdict, element)])


def _get_message(element: Element) -> str | None:
    children = (child for child in element if child.tag in ("failure", "error", "skipped"))
    return next((shorten_message(child.get("message") or child.text) for child in children), None)


def _get_child_verdict(child: Element) -> bool | None:
    exception = child.get("type", "")
    summary = child.get("message") or (child.text or "").strip().partition("\n")[0]
    match child.tag:
        case "skipped":
            return False if exception == "pytest.xfail" else None
        case "failure" if summary.startswith("[XPASS(strict)]"):
            return True
        # In Java, an exception in a test is an `error` with its class as the type. An `error`
        # without a type is pytest's or Go's, for a test that did not run.
        case "error" if not exception:
            return None
        case "failure" | "error":
            return None if is_outage(exception) or is_outage(summary) else False
    return True


def _is_go(suite: list[Testcase]) -> bool:
    if suite[0].get_property("go.version"):
        return True
    return "/" in suite[0].element.get("classname", "") and all(
        _GO_TEST_NAME.fullmatch(test.element.get("name", "")) for test in suite
    )


def _merge_go_parents(tests: list[Testcase]) -> list[Testcase]:
    """Keep only subtests. A parent that failed although none of them did fails them all."""
    ancestors = {}
    for test in tests:
        prefix, _, name = test.case_id.rpartition("::")
        slashes = [index for index, character in enumerate(name) if character == "/"]
        ancestors[test.case_id] = {f"{prefix}::{name[:index]}" for index in slashes}
    failed = {test.case_id for test in tests if test.passed is False}
    unexplained = failed.difference(*(ancestors[case_id] for case_id in failed))
    parents = set().union(*ancestors.values())
    return [
        replace(test, passed=False) if ancestors[test.case_id] & unexplained else test
        for test in tests
        if test.case_id not in parents
    ]


def _number_namesakes(tests: list[Testcase]) -> list[Testcase]:
    """Tests with one title in one suite are different cases, in the order of their source."""
    numbers = number_occurrences(map(_get_trial_key, tests))
    return [
        test if number == 1 else replace(test, case_id=f"{test.case_id} #{number}")
        for test, number in zip(tests, numbers, strict=True)
    ]


def _qualify_by_suite(tests: list[Testcase], path: Path) -> list[Testcase]:
    """Prefix the suite's name to an id that several suites have."""

    def count_suites() -> Counter[tuple[str | None, ...]]:
        pairs = {(_get_trial_key(test), test.suite_index) for test in tests}
        return Counter(key for key, _ in pairs)

    counts = count_suites()
    tests = [
        replace(test, case_id=_get_long_id(test)) if counts[_get_trial_key(test)] > 1 else test
        for test in tests
    ]
    if shared := [key[0] for key, count in count_suites().items() if count > 1]:
        raise InputError(
            f"{path}: two suites with one name have the test {min(map(str, shared))!r}, and their "
            "order can change. Give the tests unique titles, or with jest set "
            "JEST_JUNIT_ADD_FILE_ATTRIBUTE=true."
        )
    return tests


def _get_trial_key(test: Testcase) -> tuple[str | None, ...]:
    return test.case_id, _get_system(test), test.get_property("sample")


def _get_long_id(test: Testcase) -> str:
    prefix = f"{test.suite.get('name')}::"
    return prefix + test.case_id.removeprefix(prefix)


def _get_case_columns(test: Testcase, path: Path) -> Row:
    # Maven, Gradle and Ant write one file for each class, so their directory is the run.
    class_names = test.suite.get("name"), test.element.get("classname")
    is_one_class = path.stem in [f"TEST-{name}" for name in class_names]
    directory = path.parent if path.parent.name else path.absolute().parent
    return {
        "run_id": directory.as_posix() if is_one_class else None,
        "case_id": test.case_id,
        "timestamp": test.suite.get("timestamp"),
    }


def _get_system(test: Testcase) -> str | None:
    if system := test.get_property("system"):
        return system
    if calls := _list_calls(test):
        return next((call.get("model") for call in calls if call["role"] == "answer"), None)
    return test.get_property("model")


def _list_scores(test: Testcase) -> list[str]:
    return [value for name, value in test.properties if name == "score"]


def _list_criteria(test: Testcase) -> list[Row]:
    scores = _list_scores(test)
    if test.passed is None or len(scores) < 2:
        score = scores[0] if scores and test.passed is not None else None
        return [{"passed": test.passed, "score": score}]
    return [
        {"criterion": f"score {number}", "passed": test.passed, "score": score}
        for number, score in enumerate(scores, 1)
    ]


def _parse_time(text: str | None) -> float | None:
    """Older versions of Maven Surefire write a thousands separator."""
    match = re.fullmatch(r"\d+(,\d{3})*\.\d+|\d+", text or "")
    return float(match[0].replace(",", "")) if match else None


def _list_calls(test: Testcase) -> list[Row]:
    """Split the test's properties into calls: a token count that occurs again starts a new one.

    `model` and `role` describe the next call, or the previous one if the test records them last.
    """
    calls: list[Row] = []
    descriptors: list[tuple[str, str, int]] = []  # With the number of calls before each.
    is_complete = True
    for name, value in test.properties:
        if name in _TOKEN_KEYS:
            if is_complete or name in calls[-1]:
                calls.append({})
            calls[-1][name], is_complete = value, False
        elif name in _CALL_KEYS:
            descriptors.append((name, value, len(calls)))
            is_complete = is_complete or {"input_tokens", "output_tokens"} <= calls[-1].keys()
    trailing = {name for name, _, call_count in descriptors if call_count == len(calls)}
    for name, value, call_count in descriptors if calls else ():
        calls[max(call_count - 1, 0) if name in trailing else call_count][name] = value
    defaults = {name: value for name, value in _list_properties(test.suite) if name in _CALL_KEYS}
    for index, call in enumerate(calls):
        judge = test.get_property("judge")
        if judge and call.get("role") == "judge":
            call.setdefault("model", judge)
        calls[index] = {"role": "answer"} | defaults | call
        defaults |= {"model": call["model"]} if "model" in call else {}
    return calls
