"""The adapter for pytest, which is JUnit XML with test selection through a plugin."""

import itertools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from evalplan.harnesses import pytest_plugin
from evalplan.harnesses.base import Harness, RepeatMode, Request, ResultFile, Row, format_id_lines
from evalplan.harnesses.junit import JUnit, Testcase, read_testcases, save_passing_scores
from evalplan.harnesses.pytest_plugin import WAVE_PLUGIN_NAME
from evalplan.harnesses.rows import combine_verdicts, read_records
from evalplan.runs import Runs
from evalplan.tables.output import write_text

REPEAT_INSTRUCTION = f"Add -p {pytest_plugin.__name__}, which runs a test once for each line."

# pytest names the root element. Older versions show in the suite's attributes or in a message.
_PYTEST_XML = re.compile(
    r'<testsuites name="pytest tests"|<testsuite [^>]*\bname="pytest"|type="pytest\.'
    r'|<testsuite name="[^"]*" errors="\d+" failures="\d+" skipped="\d+" tests=[^>]* hostname='
    r'|<error message="failed on (setup|teardown)'
)
# pytest-repeat adds `STEP-COUNT` to the parameter ids.
_REPEAT_ID = re.compile(r"(.*?)(?:\[|(\[.*)-)(\d+)-(\d+)\]", re.DOTALL)


class Pytest(JUnit):
    """Reads `--junitxml`, and selects and repeats tests through `pytest_plugin`."""

    name = "pytest"
    repeat_mode = RepeatMode.PER_CASE
    example_command = ("pytest", "evals")
    can_select = can_list = True

    def recognises(self, file: ResultFile) -> bool:
        return file.suffix == ".xml" and bool(_PYTEST_XML.search(file.head))

    def matches_command(self, command: Sequence[str]) -> bool:
        return Harness.matches_command(self, command)

    def list_trials(self, file: ResultFile) -> list[Testcase]:
        # A test that also errors in teardown, or that was rerun, has several entries.
        trials: dict[tuple[object, ...], Testcase] = {}
        for test in read_testcases(file):
            if name := test.get_property(pytest_plugin.NAME_PROPERTY):
                test = replace(test, case_id=f"{test.element.get('classname')}::{name}")
            names = ("sample", "system", pytest_plugin.TRIAL_PROPERTY)
            key = (test.suite_index, test.case_id, *map(test.get_property, names))
            previous = trials.get(key, test)
            passed = combine_verdicts([previous.passed, test.passed])
            trials[key] = replace(test if test.properties else previous, passed=passed)
        tests = list(trials.values())
        parsed = [parse_repeat_id(test.case_id) for test in tests]
        if not _is_repeated_run(parsed) or tests[0].get_property(pytest_plugin.NAME_PROPERTY):
            return tests
        return [replace(test, case_id=name) for test, (name, *_) in zip(tests, parsed, strict=True)]

    def subset_text(self, ids: Sequence[str], runs: Runs) -> str:
        files = runs.get_latest("test_file")
        return format_id_lines(_get_node_id(case_id, files[case_id]) for case_id in ids)

    def describe_repeats(self, ids: Sequence[str], runs: Runs) -> str:
        return REPEAT_INSTRUCTION

    def request(self, ids: Sequence[str], runs: Runs, scratch: Path, out: Path) -> Request:
        save_passing_scores(runs, scratch)
        return Request([f"--junitxml={out / 'results.xml'}"], install_plugin(ids, scratch))

    def request_suite(self, runs: Runs, scratch: Path, out: Path) -> Request:
        return Request([f"--junitxml={out / 'results.xml'}"], install_plugin(None, scratch))

    def request_cases(self, scratch: Path, out: Path) -> Request:
        return request_collection(scratch)

    def read_cases(self, scratch: Path, out: Path, known_ids: Collection[str]) -> Iterator[Row]:
        for test in read_collection(scratch):
            # With pytest-repeat's marker on only some tests, the history has a case for each step.
            case_id = f"{test['classname']}::{test['step_name']}".strip()
            if case_id not in known_ids:
                case_id = f"{test['classname']}::{test['name']}".strip()
            yield {"case_id": case_id, "input_hash": test["input_hash"]}


def request_collection(scratch: Path) -> Request:
    """Return the request with which pytest lists its tests, also under a wrapper script."""
    options = f"{os.environ.get('PYTEST_ADDOPTS', '')} --collect-only".strip()
    return Request(environment=install_plugin(None, scratch) | {"PYTEST_ADDOPTS": options})


def read_collection(scratch: Path) -> list[Row]:
    """Return each collected test's `classname`, `name`, `step_name` and `input_hash`."""
    return read_records(scratch / f"{WAVE_PLUGIN_NAME}{pytest_plugin.COLLECTION_SUFFIX}")


def install_plugin(names: Iterable[str] | None, scratch: Path) -> dict[str, str]:
    """Return the environment in which pytest runs one trial for each of `names`, and no others.

    With None, it runs its usual tests. The plugin is copied to `scratch`, so evalplan need not be
    installed where pytest is.
    """
    counts = None if names is None else Counter(names)
    plugin = Path(pytest_plugin.__file__).read_text(encoding="utf-8")
    write_text(scratch / f"{WAVE_PLUGIN_NAME}.py", plugin)
    write_text(scratch / f"{WAVE_PLUGIN_NAME}.json", json.dumps(counts))
    paths, plugins = os.environ.get("PYTHONPATH"), os.environ.get("PYTEST_PLUGINS")
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, [paths, str(scratch)])),
        "PYTEST_PLUGINS": ",".join(filter(None, [plugins, WAVE_PLUGIN_NAME])),
    }


def read_failures(scratch: Path) -> list[dict[str, str]]:
    """Return the failures that the plugin recorded: `name`, `phase`, `message` and `traceback`."""
    return read_records(scratch / f"{WAVE_PLUGIN_NAME}.jsonl")


def parse_repeat_id(name: str) -> tuple[str, int, int]:
    """Split `test[a-2-3]` into `test[a]`, the step 2 and the count 3. Other names have 1 and 1."""
    match = _REPEAT_ID.fullmatch(name)
    if not match or not 1 <= int(match[3]) <= int(match[4]):
        return name, 1, 1
    return match[1] + (f"{match[2]}]" if match[2] else ""), int(match[3]), int(match[4])


def _is_repeated_run(parsed: Sequence[tuple[str, int, int]]) -> bool:
    """Parameters can also look like `2-3`, so require every step of one count in every test."""
    steps = defaultdict(set)
    for name, step, _ in parsed:
        steps[name].add(step)
    counts = {count for _, _, count in parsed} | set(map(len, steps.values()))
    return len(counts) == 1 and counts != {1}


def _get_node_id(case_id: str, known_file: str) -> str:
    """A dot in a classname may separate directories or classes, or be part of a name."""
    classname, _, name = case_id.partition("::")
    if not name or classname.endswith(".py"):
        return case_id
    parts = classname.split(".")
    stem = Path(known_file).with_suffix("").parts if known_file else ()
    if stem and f"{classname}.".startswith(".".join(stem) + "."):
        file: str | None = Path(known_file).as_posix()
    else:
        file = _find_module(Path(), parts)
    if file is None:
        classes = list(itertools.takewhile(lambda part: part[:1].isupper(), reversed(parts[1:])))
        file = "/".join(parts[: len(parts) - len(classes)]) + ".py"
    depth = len(re.split(r"[./]", file)) - 1
    return "::".join([file, *parts[depth:], name])


def _find_module(directory: Path, parts: list[str]) -> str | None:
    for length in range(1, len(parts) + 1):
        name = ".".join(parts[:length])
        is_package = name and (directory / name).is_dir()
        if is_package and (found := _find_module(directory / name, parts[length:])):
            return found
        if (directory / f"{name}.py").is_file():
            return (directory / f"{name}.py").as_posix()
    return None
