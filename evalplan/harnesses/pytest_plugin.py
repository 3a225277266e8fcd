"""A pytest plugin that runs each requested test once for each requested trial.

The gate copies this file beside a .json file of trial counts, which is null for the whole suite,
and reads the failures and the collected tests from .jsonl files. Without that file, a test runs as
often as the command line names it. The plugin runs in the harness's environment, so it imports
nothing of evalplan and uses no recent Python syntax.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import hashlib
import inspect
import json
import os
import re
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

#: The module name of the gate's copy of this file.
WAVE_PLUGIN_NAME = "evalplan_wave"
#: The `record_property` name that numbers the trials of a test. It never becomes a column.
TRIAL_PROPERTY = "_evalplan_trial"
#: The `record_property` name of the test's name without the step that pytest-repeat adds.
NAME_PROPERTY = "_evalplan_name"
#: The `record_property` name of the digest of the test's input.
HASH_PROPERTY = "_evalplan_input_hash"
#: The end of the name of the file that lists the tests under `--collect-only`.
COLLECTION_SUFFIX = ".cases.jsonl"
#: What follows the test's name in DeepEval's results, before the number of the trial.
TRIAL_SEPARATOR = " #trial "

_COUNTS_PATH = Path(__file__).with_suffix(".json")
_DEEPEVAL_NAME_VARIABLE = "CONFIDENT_AI_RUN_TEST_NAME"
_REPEAT_STEP_PARAMETER = "__pytest_repeat_step_number"


def pytest_configure(config: Any) -> None:
    if not _COUNTS_PATH.is_file() and WAVE_PLUGIN_NAME in os.environ.get("PYTEST_PLUGINS", ""):
        return  # The gate's copy is also loaded.
    import pytest  # evalplan imports this module's constants where pytest is not installed.

    class Plugin:
        # First, so that other plugins also mark or deselect the copies.
        @pytest.hookimpl(tryfirst=True)
        def pytest_collection_modifyitems(self, items: list[Any]) -> None:
            selected = list(items) if _is_whole_suite() else _select_trials(config, items)
            for item in selected if _COUNTS_PATH.is_file() else ():
                if input_hash := _compute_input_hash(item, str(config.rootpath)):
                    item.user_properties.append((HASH_PROPERTY, input_hash))
            if items and not selected:
                raise pytest.UsageError(
                    "no test has a name that evalplan requested. The case ids must be the names "
                    "of the tests, so with DeepEval, leave `name` of each test case unset."
                )
            kept = set(map(id, selected))
            config.hook.pytest_deselected(items=[item for item in items if id(item) not in kept])
            items[:] = selected

        def pytest_collection_finish(self, session: Any) -> None:
            if config.option.collectonly and _is_whole_suite():
                _record_collection(session.items, config.getoption("junitprefix", None))

        @pytest.hookimpl(tryfirst=True)
        def pytest_runtest_setup(self, item: Any) -> None:
            if _DEEPEVAL_NAME_VARIABLE in os.environ:
                os.environ[_DEEPEVAL_NAME_VARIABLE] = _get_trial_name(item)

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.failed and _COUNTS_PATH.is_file() and not hasattr(config, "workerinput"):
                _record_failure(report)

    config.pluginmanager.register(Plugin())


def _is_whole_suite() -> bool:
    return _COUNTS_PATH.is_file() and _COUNTS_PATH.read_bytes() == b"null"


def _get_parameters(item: Any) -> dict[str, Any]:
    return getattr(getattr(item, "callspec", None), "params", {})


def _remove_repeat_step(node_id: str) -> str:
    return re.sub(r"(\[|-)\d+-\d+\]$", lambda m: "]" * (m[1] == "-"), node_id)


def _compute_input_hash(item: Any, root: str) -> str | None:
    """Digest the test's parameters, or if it has none, the literals in its body.

    Only plain data counts. The `repr` of an object may differ on every run, and a case that looks
    edited is exempt from the test for a regression.
    """
    parameters = {k: v for k, v in _get_parameters(item).items() if k != _REPEAT_STEP_PARAMETER}
    values = []
    for name in sorted(parameters):
        with contextlib.suppress(Exception):
            values.append(json.dumps([name, parameters[name]], sort_keys=True, default=_to_data))
    if not parameters:
        with contextlib.suppress(Exception):
            values = _list_literals(item.function)
    if not values:
        return None
    text = "\n".join([item.nodeid.partition("[")[0], *values]).replace(json.dumps(root)[1:-1], "")
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _to_data(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value.model_dump()


def _list_literals(function: Any) -> list[str]:
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    statements = definition.body[1 if ast.get_docstring(definition) else 0 :]
    nodes = (node for statement in statements for node in ast.walk(statement))
    return sorted(ascii(node.value) for node in nodes if isinstance(node, ast.Constant))


def _record_collection(items: list[Any], prefix: Any) -> None:
    with _COUNTS_PATH.with_suffix(COLLECTION_SUFFIX).open("a", encoding="utf-8") as file:
        for item in items:
            is_repeated = _REPEAT_STEP_PARAMETER in _get_parameters(item)
            name = _get_test_name(item.nodeid)
            test = {
                "classname": _get_classname(item.nodeid, prefix),
                "name": _remove_repeat_step(name) if is_repeated else name,
                "step_name": name,
                "input_hash": dict(item.user_properties).get(HASH_PROPERTY),
            }
            file.write(json.dumps(test) + "\n")


def _get_classname(node_id: str, prefix: Any) -> str:
    """Return the test's `classname` in JUnit XML."""
    path, _, address = node_id.partition("::")
    classes = address.partition("[")[0].split("::")[:-1]
    module = path.removesuffix(".py").replace("/", ".")
    return ".".join(filter(None, [prefix, module, *classes]))


def _select_trials(config: Any, items: list[Any]) -> list[Any]:
    is_wave = _COUNTS_PATH.is_file()
    counts = json.loads(_COUNTS_PATH.read_bytes()) if is_wave else Counter(config.args)
    prefix = config.getoption("junitprefix", None)
    copies: dict[Any, dict[str, Any]] = {}
    selected, seen = [], set()
    for item in items:
        node_id, count = item.nodeid, _get_trial_count(item.nodeid, counts, prefix)
        step = _get_parameters(item).get(_REPEAT_STEP_PARAMETER)
        if is_wave and not count and step == 0:  # The requested count replaces pytest-repeat's.
            node_id = _remove_repeat_step(node_id)
            count = _get_trial_count(node_id, counts, prefix)
        if is_wave or item.nodeid not in seen:
            seen.add(item.nodeid)
            for index in range(count if is_wave else max(count, 1)):
                trial = _copy_item(item, index, copies)
                trial.user_properties.append((TRIAL_PROPERTY, index + 1))
                trial.user_properties.append((NAME_PROPERTY, _get_test_name(node_id)))
                selected.append(trial)
    return selected


def _copy_item(item: Any, index: int, copies: dict[Any, dict[str, Any]]) -> Any:
    """Return `item` for index 0, and otherwise a new item from collecting its parent again."""
    if index == 0:
        return item
    if (item.parent, index) not in copies:
        copies[item.parent, index] = {node.name: node for node in item.parent.collect()}
    return copies[item.parent, index][item.name]


def _get_test_name(node_id: str) -> str:
    """Return the function's name with its parameter ids."""
    address, bracket, parameters = node_id.partition("::")[2].partition("[")
    return address.rpartition("::")[2] + bracket + parameters


def _get_trial_count(node_id: str, counts: dict[str, int], prefix: Any) -> int:
    """Look the test up by its node id, by its id in JUnit XML and by its name in DeepEval."""
    classname, name = _get_classname(node_id, prefix), _get_test_name(node_id)
    keys = node_id, f"{classname}::{name}", name, node_id.rpartition("::")[2]
    return max(counts.get(key, 0) for key in keys)


def _get_trial_name(item_or_report: Any) -> str:
    properties = dict(item_or_report.user_properties)
    name = properties.get(NAME_PROPERTY) or _get_test_name(item_or_report.nodeid)
    return f"{name.rpartition('::')[2]}{TRIAL_SEPARATOR}{properties.get(TRIAL_PROPERTY, 1)}"


def _record_failure(report: Any) -> None:
    crash = getattr(report.longrepr, "reprcrash", None)
    failure = {
        "name": _get_trial_name(report),
        "phase": report.when,
        "message": crash.message if crash else "",
        "traceback": report.longreprtext,
    }
    with _COUNTS_PATH.with_suffix(".jsonl").open("a", encoding="utf-8") as file:
        file.write(json.dumps(failure) + "\n")
