"""The adapter for promptfoo. Each pair of a provider and a prompt is a system."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from evalplan.errors import InputError, format_list
from evalplan.harnesses.base import (
    Harness,
    RepeatMode,
    Request,
    ResultFile,
    Row,
    compute_digest,
    get_repeat_count,
    list_cases_with_same_selector,
)
from evalplan.harnesses.rows import (
    build_criterion_rows,
    build_id_columns,
    build_trial_rows,
    count_output_tokens,
    extract_metadata_columns,
    number_occurrences,
    read_records,
    shorten_message,
    to_score,
)
from evalplan.runs import Runs
from evalplan.tables.output import write_text

_ERROR_REASON = 2  # A `failureReason`. A failed assertion has 1, although it also fills `error`.
_ID_KEYS = ("case_id", "caseId", "test_id", "testId", "id")
_ENDPOINTS = ("chat", "completion", "messages", "responses", "converse", "embedding", "embeddings")
_UNKNOWN_GRADER = "promptfoo's grader"
_MODEL_GRADED_TYPE = re.compile(
    r"(not-)?(similar|llm-rubric|search-rubric|context-|answer-relevance|factuality|model-graded"
    r"|g-eval|classifier|moderation|select-best|conversation-relevance|trajectory:goal|pi$"
    r"|promptfoo:redteam)"
)
_BINARY_TYPE = re.compile(r"(not-)?(i?contains|equals|regex|starts-with|is-|cost|latency|finish-)")
# Several graders report a provider's error as an ordinary failure, with the error as the reason.
_GRADER_ERROR = re.compile(
    r"(Error: )?((\w+ ){0,3}API (call |response )?error\b|Malformed response data|No output$"
    r"|No embedding|Embedding not found|Unknown error fetching|Invalid similarity score"
    r"|Could not (perform remote grading|extract JSON)|Rate limit|Request timed out"
    r"|Request failed after)"
)
# What the start of each of promptfoo's other output formats matches.
_OTHER_FORMATS = {
    ".csv": ("CSV", r"\A.*\[[^\]\n]+\] (?s:.*?)(,Grader Reason\b|[,\n]\"?\[(PASS|FAIL|ERROR)\] )"),
    ".jsonl": ("JSON Lines", r'\A\{(?=.*"promptIdx":)(?=.*"testCase":)'),
    ".xml": ("XML", r'\A\s*(<\?xml[^>]*>\s*)?<(promptfoo>|testsuites [^>]*\bname="promptfoo")'),
    ".yaml": ("YAML", r"\AevalId:"),
    ".yml": ("YAML", r"\AevalId:"),
}
_ENVIRONMENT = {"PROMPTFOO_CACHE_ENABLED": "false", "PROMPTFOO_FAILED_TEST_EXIT_CODE": "100"}
# An extension that lists the tests and ends the process before any of them runs. Scenarios and
# other extensions can add tests later, so with those it lists nothing.
_LISTER = """\
module.exports.beforeAll = ({ suite }) => {
  const isComplete = !suite.scenarios?.length && suite.extensions.length === 1;
  const defaults = suite.defaultTest ?? {};
  for (const test of isComplete ? (suite.tests ?? []) : []) {
    const vars = { ...defaults.vars, ...test.vars };
    const metadata = { ...defaults.metadata, ...test.metadata };
    const line = JSON.stringify({ description: test.description, vars, metadata });
    require("node:fs").appendFileSync(`${__dirname}/tests.jsonl`, `${line}\\n`);
  }
  process.exit(0);
};
"""


class Promptfoo(Harness):
    """Reads `--output FILE.json`, and selects with `--filter-pattern` and `--repeat`."""

    name = "promptfoo"
    finished = (0, 100)
    repeat_mode = RepeatMode.UNIFORM
    example_command = ("npx", "promptfoo", "eval")
    records_usage = True
    can_list = True

    def recognises(self, file: ResultFile) -> bool:
        summary = file.json.get("results")
        return isinstance(summary, dict) and isinstance(summary.get("results"), list)

    def describe_unsupported(self, file: ResultFile) -> str | None:
        advice = "Save the results with `promptfoo eval --output FILE.json`"
        if file.suffix in _OTHER_FORMATS:
            name, pattern = _OTHER_FORMATS[file.suffix]
            if re.search(pattern, file.head):
                return f"promptfoo's {name} output is not supported. {advice} instead."
        nested = file.json.get("results")
        summary = nested if isinstance(nested, dict) else file.json
        if "stats" in summary and ("table" in summary or summary.get("version") in (1, 2)):
            results = summary.get("results") if summary is nested else None
            if not results or not all({"provider", "promptIdx"} <= row.keys() for row in results):
                return (
                    "this is promptfoo's old JSON format, which does not identify the provider and "
                    f"the prompt of a result. {advice} from a current version."
                )
        return None

    def results(self, file: ResultFile) -> Iterator[Row]:
        cases = list(_list_cases(file))
        # Beside scores of 1 to 5, the 1 of a passed `contains` would be read as the lowest.
        has_unit_scores = all(
            0 <= (to_score(check.get("score")) or 0) <= 1
            for _, result in cases
            for check in _list_assertion_results(result)
        )
        for case, result in cases:
            test = result.get("testCase") or result
            is_cached = bool((result.get("response") or {}).get("cached"))
            trial = extract_metadata_columns(test.get("metadata")) | case
            trial |= {"selector": test.get("description"), "cached": is_cached}
            trial["input_hash"] = compute_digest([case["case_id"], _get_variables(test)])
            criteria = _list_criteria(result, has_unit_scores)
            yield from build_trial_rows(
                trial, criteria, **({} if is_cached else _get_costs(result))
            )

    def usage(self, file: ResultFile) -> Iterator[Row]:
        for case, result in _list_cases(file):
            test, response = result.get("testCase") or {}, result.get("response") or {}
            if test.get("providerOutput") is None:
                model = _get_model_name(test.get("provider") or result["provider"])
                call = _convert_tokens(response.get("tokenUsage") or {}, response.get("cached"))
                call |= {"status": "error"} if response.get("error") else {}
                yield case | {"role": "answer", "model": model} | call
            for call in _list_judge_calls(result):
                yield case | {"role": "judge"} | call

    def subset_text(self, ids: Sequence[str], runs: Runs) -> str:
        descriptions = runs.get_latest("selector")[list(dict.fromkeys(ids))]
        if len(unnamed := descriptions.index[descriptions == ""]):
            raise InputError(
                "promptfoo selects tests by their description, and these have none: "
                f"{format_list(unnamed)}. Give each test a description."
            )
        escaped = (
            re.sub(r"[\\^$.*+?()[\]{}|/]", r"\\\g<0>", text) for text in descriptions.unique()
        )
        # Ids are trimmed when they are read, and YAML's block style ends a text with a line break.
        return r"^\s*(?:" + "|".join(escaped).replace("\n", r"\n") + r")\s*$" + "\n"

    def describe_repeats(self, ids: Sequence[str], runs: Runs) -> str:
        return (
            f"Add --repeat {max(Counter(ids).values())} --no-cache to `promptfoo eval`. promptfoo "
            "repeats every test equally often."
        )

    def request(self, ids: Sequence[str], runs: Runs, scratch: Path, out: Path) -> Request:
        arguments = ["--filter-pattern", self.subset_text(ids, runs).strip(), "--no-cache"]
        arguments += ["--repeat", str(get_repeat_count(ids)), "--output", str(out / "results.json")]
        return Request(arguments, _ENVIRONMENT, list_cases_with_same_selector(ids, runs))

    def request_suite(self, runs: Runs, scratch: Path, out: Path) -> Request:
        return Request(["--no-cache", "--output", str(out / "results.json")], _ENVIRONMENT)

    def request_cases(self, scratch: Path, out: Path) -> Request:
        path = write_text(scratch / "lister.cjs", _LISTER)
        return Request(["--no-write", "--extension", f"file://{path}:beforeAll"])

    def read_cases(self, scratch: Path, out: Path, known_ids: Collection[str]) -> Iterator[Row]:
        """promptfoo loads and transforms variables as a test runs, so the listing has no hashes."""
        tests = read_records(scratch / "tests.jsonl")
        names, variables = list(map(_get_name, tests)), list(map(_get_variables, tests))
        for test, case in zip(tests, build_id_columns(names, variables, variables), strict=True):
            columns = extract_metadata_columns(test["metadata"])
            yield columns | case | {"selector": test.get("description")}


def _list_cases(file: ResultFile) -> Iterator[tuple[Row, dict[str, Any]]]:
    """Yield each result with its run, system and case. None of promptfoo's own ids is stable."""
    summary = file.json["results"]
    results = sorted(
        summary["results"], key=lambda row: (row.get("testIdx", 0), row.get("promptIdx", 0))
    )
    tests = [result.get("testCase") or result for result in results]
    names, variables = list(map(_get_name, tests)), list(map(_get_variables, tests))
    cases = build_id_columns(names, variables, list(map(_get_assertions, tests)))
    for case, system in zip(cases, _list_systems(results), strict=True):
        case["system"] = system
    samples = number_occurrences((case["system"], case["case_id"]) for case in cases)
    run = {"run_id": file.json.get("evalId"), "timestamp": summary.get("timestamp")}
    for result, case, sample in zip(results, cases, samples, strict=True):
        yield run | case | {"sample": sample}, result


def _get_assertions(test: dict[str, Any]) -> object:
    """Return what separates two tests with one name and the same variables."""
    provider = _get_model_name(test.get("provider"))
    return [test.get("assert"), provider] if provider else test.get("assert")


def _get_variables(test: dict[str, Any]) -> dict[str, Any]:
    """Return the variables, without those that promptfoo adds as it runs."""
    variables = (test.get("vars") or {}).items()
    return {name: value for name, value in variables if name[:1] != "_" and name != "sessionId"}


def _get_name(test: dict[str, Any]) -> str:
    metadata = test.get("metadata") or {}
    ids = (metadata[key] for key in _ID_KEYS if metadata.get(key) not in (None, ""))
    default = test.get("description") or f"vars#{compute_digest(_get_variables(test))}"
    return str(next(ids, default))


def _list_systems(results: list[dict[str, Any]]) -> list[str]:
    """A prompt is identified by its index, because editing it is the change that a gate tests."""
    pairs = [
        (row["provider"].get("label") or row["provider"]["id"], row.get("promptIdx", 0))
        for row in results
    ]
    prompts: dict[str, list[int]] = {}
    for provider, prompt in sorted(set(pairs)):
        prompts.setdefault(provider, []).append(prompt)
    return [
        f"{name}/prompt-{prompts[name].index(prompt) + 1}" if len(prompts[name]) > 1 else name
        for name, prompt in pairs
    ]


def _list_components(result: dict[str, Any]) -> list[dict[str, Any]]:
    return (result.get("gradingResult") or {}).get("componentResults") or []


def _list_assertion_results(result: dict[str, Any]) -> list[dict[str, Any]]:
    """Omit the summary of an `assert-set`, whose members are also listed on their own."""
    return [
        component
        for component in _list_components(result)
        if component.get("assertion") and component["assertion"]["type"] != "assert-set"
    ]


def _is_grader_error(component: dict[str, Any]) -> bool:
    if (component.get("metadata") or {}).get("graderError"):
        return True
    return bool(
        _MODEL_GRADED_TYPE.match((component.get("assertion") or {}).get("type", ""))
        and not component.get("pass")
        and not component.get("score")
        and _GRADER_ERROR.match(component.get("reason") or "")
    )


def _has_tokens(usage: dict[str, Any] | None) -> bool:
    return any((usage or {}).get(key) for key in ("total", "prompt", "completion", "cached"))


def _get_judge(component: dict[str, Any], result: dict[str, Any]) -> str | None:
    assertion = component["assertion"]
    default = ((result.get("testCase") or {}).get("options") or {}).get("provider")
    is_graded = _has_tokens(component.get("tokensUsed"))
    provider = assertion.get("provider") or (default if is_graded else None)
    if isinstance(provider, dict) and "id" not in provider:  # One provider for each modality.
        provider = provider.get("embedding" if "similar" in assertion["type"] else "text")
    return _get_model_name(provider)


def _list_criteria(result: dict[str, Any], has_unit_scores: bool) -> list[Row]:
    components = [row for row in _list_components(result) if not row.get("componentResults")]
    is_error = result.get("failureReason") == _ERROR_REASON or (
        "failureReason" not in result and result.get("error") and not result.get("gradingResult")
    )
    if not result["success"] and any(map(_is_grader_error, components)):
        # A grader that errored scores 0, which can be what took the test below its threshold.
        has_threshold = (result.get("testCase") or {}).get("threshold") is not None
        others_passed = all(row["pass"] or _is_grader_error(row) for row in components)
        is_error = is_error or others_passed or has_threshold
    if is_error:
        return [{"passed": None, "message": shorten_message(result.get("error"))}]
    checks = []
    for component in _list_assertion_results(result):
        assertion = component["assertion"]
        has_score = has_unit_scores or not _BINARY_TYPE.match(assertion["type"])
        checks.append({
            "criterion": assertion.get("metric") or assertion["type"],
            "passed": None if _is_grader_error(component) else bool(component["pass"]),
            "score": to_score(component.get("score")) if has_score else None,
            "judge": _get_judge(component, result),
            "message": None if component["pass"] else shorten_message(component.get("reason")),
        })  # fmt: skip
    return build_criterion_rows(bool(result["success"]), checks, to_score(result.get("score")))


def _get_costs(result: dict[str, Any]) -> Row:
    """`cost` excludes the graders, and is 0 for a model that promptfoo has no price for."""
    is_graded = _has_tokens((result.get("gradingResult") or {}).get("tokensUsed"))
    milliseconds = to_score(result.get("latencyMs"))
    return {
        "dollars": None if is_graded else to_score(result.get("cost")) or None,
        "seconds": milliseconds and milliseconds / 1000,
    }


def _list_judge_calls(result: dict[str, Any]) -> Iterator[Row]:
    """Yield a call for each graded assertion, or the total if they do not add up to it."""
    total = (result.get("gradingResult") or {}).get("tokensUsed") or {}
    components = _list_assertion_results(result)
    calls = [
        (_get_judge(row, result), row["tokensUsed"])
        for row in components
        if _has_tokens(row.get("tokensUsed"))
    ]
    if any(
        sum(usage.get(key) or 0 for _, usage in calls) != total[key]
        for key in ("total", "prompt", "completion")
        if total.get(key)
    ):
        judges = {_get_judge(row, result) for row in components} - {None}
        calls = [(judges.pop() if len(judges) == 1 else None, total)]
    for model, usage in calls:
        is_cached = not usage.get("prompt") and usage.get("cached")
        yield {"model": model or _UNKNOWN_GRADER} | _convert_tokens(usage, is_cached)


def _get_model_name(provider: Any) -> str | None:
    """Convert `openai:chat:gpt-4o` to `openai/gpt-4o`."""
    name = provider.get("id") if isinstance(provider, dict) else provider
    if not isinstance(name, str):
        return None
    vendor, *rest = name.split(":")
    if not rest or rest[0].startswith("/") or vendor in ("exec", "python"):
        return name
    return f"{vendor}/{':'.join(rest[1:] if rest[0] in _ENDPOINTS and rest[1:] else rest)}"


def _convert_tokens(usage: dict[str, Any], is_cached: object) -> Row:
    """A replay keeps only its total, so its input and output counts are unknown."""
    details = usage.get("completionDetails") or {}
    prompt, completion = usage.get("prompt"), usage.get("completion")
    if is_cached or prompt is None or completion is None or not (prompt or completion):
        is_free = not is_cached and prompt == completion == 0 and not usage.get("total")
        return {
            "status": "cached" if is_cached else "ok",
            "input_tokens": 0 if is_free else prompt or None,
            "output_tokens": 0 if is_free else completion or None,
        }
    return {
        "status": "ok",
        "call_count": usage.get("numRequests") or None,
        "input_tokens": prompt,
        "cached_input_tokens": details.get("cacheReadInputTokens") or 0,
        "cache_write_tokens": details.get("cacheCreationInputTokens") or 0,
        "output_tokens": count_output_tokens(
            prompt, completion, details.get("reasoning"), usage.get("total")
        ),
    }
