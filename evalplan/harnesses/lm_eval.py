"""The adapter for lm-evaluation-harness. A case is `task:doc_id`."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evalplan.errors import InputError, format_list
from evalplan.harnesses.base import Harness, Request, ResultFile, Row, compute_digest
from evalplan.harnesses.rows import extract_metadata_columns, shorten_message, to_score
from evalplan.runs import Runs
from evalplan.tables import documents
from evalplan.tables.output import write_text

_TIMESTAMP = r"\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d(?:\.\d+)?"
_SAMPLES_NAME = re.compile(rf"(?:samples_)?(.+?)(?:_({_TIMESTAMP}))?")
_LOWER_IS_BETTER = re.compile(r"perplexity|bits_per_byte|brier_score|^(ter|wer|cer)$")
# These backends run in the harness's process under its fixed seeds, so a restart gives a copy.
_SEEDED_BACKEND = re.compile(r"hf|huggingface|vllm|sglang$|mamba|nemo|megatron|openvino|ipex|dummy")
# No option switches `--use_cache` off, so a wave overrides it with an empty cache of this name.
_EMPTY_CACHE_NAME = "evalplan-empty-cache"


class LmEval(Harness):
    """Reads the files of `--log_samples`, and selects with `--samples`."""

    name = "lm-eval"
    aliases = ("lm-evaluation-harness",)
    example_command = ("lm_eval", "--model", "MODEL", "--tasks", "TASK")
    can_list = True

    def recognises(self, file: ResultFile) -> bool:
        if file.suffix != ".jsonl" or '"doc_id"' not in file.head:
            return False
        with closing(documents.read_json_lines(file.path)) as records:
            _, first = next(records, (0, {}))
        return {"doc_id", "doc", "resps"} <= first.keys()

    def is_companion(self, path: Path) -> bool:
        return bool(re.fullmatch(rf"results_{_TIMESTAMP}\.json", path.name))

    def describe_unsupported(self, file: ResultFile) -> str | None:
        if "results" in file.json and {"n-shot", "versions"} & file.json.keys():
            return (
                "this is lm-evaluation-harness's summary, which has no result for each document. "
                "Run it with --log_samples, and give the samples_*.jsonl files or their directory."
            )
        is_json = file.suffix in (".json", ".jsonl")
        if is_json and re.match(r'\s*\[\s*\{\s*"doc_id": \d+,\s*"doc":', file.head):
            return (
                "these samples are a JSON array, as lm-evaluation-harness wrote them before "
                "mid-2024. Run a current version with --log_samples."
            )
        return None

    def results(self, file: ResultFile) -> Iterator[Row]:
        task, stamp, summary = _read_summary(file.path)
        higher_is_better = (summary.get("higher_is_better") or {}).get(task) or {}
        run = _get_run_columns(summary, task, stamp)
        can_vary, seen = _can_responses_vary(summary, task), set()
        for number, line in documents.read_json_lines(file.path):
            location, filter_name = f"{file.path}, row {number}", line.get("filter", "none")
            if "filter" not in line and line["doc_id"] in seen:
                raise InputError(
                    f"{location}: lm-evaluation-harness wrote one line for each filter of document "
                    f"{line['doc_id']}, and this 2024 format does not name the filter. Run a "
                    "current version with --log_samples."
                )
            seen.add(line["doc_id"])
            case = _get_case_columns(line, task) | run
            case["filter"] = filter_name
            case["response_hash"] = compute_digest(line["resps"]) if can_vary else None
            outcomes = dict(_list_outcomes(line, higher_is_better))
            if not outcomes:
                raise InputError(
                    f"{location}: no metric scores a single document with higher being better. "
                    "Add one such as acc or exact_match."
                )
            for metric, outcome in outcomes.items():
                if (outcome["passed"] or outcome.get("score")) != 1:
                    outcome["message"] = _describe_answer(line)
                yield case | {"metric": metric, "criterion": f"{metric},{filter_name}"} | outcome

    def usage(self, file: ResultFile) -> Iterator[Row]:
        raise InputError(f"{file.path}: lm-evaluation-harness records no token usage.")

    def subset_text(self, ids: Sequence[str], runs: Runs) -> str:
        selected = [*ids, *_list_placeholders(ids, runs)]
        _check_fewshot_is_fixed(ids, runs)
        return json.dumps(_group_by_task(selected)) + "\n"

    def describe_repeats(self, ids: Sequence[str], runs: Runs) -> str:
        if not self.can_repeat(runs):
            return "Run the subset once. lm-eval is deterministic here, so a repeat is a copy."
        return (
            f"Run the subset {max(Counter(ids).values())} times without --use_cache, or use "
            "`evalplan gate`, which does. lm-eval runs a document once in each start."
        )

    def request(self, ids: Sequence[str], runs: Runs, scratch: Path, out: Path) -> Request:
        samples = write_text(scratch / "samples.json", self.subset_text(ids, runs))
        suite = self.request_suite(runs, scratch, out)
        arguments = ["--samples", str(samples), *suite.arguments]
        return Request(arguments, suite.environment, _list_placeholders(ids, runs))

    def request_suite(self, runs: Runs, scratch: Path, out: Path) -> Request:
        arguments = ["--log_samples", "--output_path", str(out)]
        arguments += ["--use_cache", str(scratch / _EMPTY_CACHE_NAME)]
        # The cache of `--cache_requests` ignores `--samples`.
        environment = {"LM_HARNESS_CACHE_PATH": str(scratch / "requests")}
        return Request(arguments, environment)

    def request_cases(self, scratch: Path, out: Path) -> Request:
        """Run the suite on lm-eval's dummy model, without metrics, which could call a judge."""
        arguments = ["--model", "dummy", "--predict_only", "--output_path", str(out)]
        arguments += ["--use_cache", str(scratch / _EMPTY_CACHE_NAME)]
        return Request(arguments, {"LM_HARNESS_CACHE_PATH": str(scratch / "requests")})

    def read_cases(self, scratch: Path, out: Path, known_ids: Collection[str]) -> Iterator[Row]:
        for path in sorted(out.rglob("samples_*.jsonl")):
            task, stamp, summary = _read_summary(path)
            is_sampled = _get_run_columns(summary, task, stamp)["has_sampled_fewshot"]
            for _, line in documents.read_json_lines(path):
                yield _get_case_columns(line, task) | {"has_sampled_fewshot": is_sampled}

    def can_repeat(self, runs: Runs) -> bool:
        """lm-eval seeds every start alike, so require that the last two runs' responses differ."""
        if "response_hash" not in runs.table:
            return False
        recent = runs.table[runs.table["run_id"].isin(runs.run_ids[-2:])]
        return bool(recent.groupby("case_id", observed=True)["response_hash"].nunique().max() > 1)


def _read_summary(samples_path: Path) -> tuple[str, str | None, dict[str, Any]]:
    """Return the task and the time in the file's name, and the summary beside it."""
    task, stamp = _SAMPLES_NAME.fullmatch(samples_path.stem).groups()  # type: ignore[union-attr]
    path = samples_path.with_name(f"results_{stamp}.json")
    return task, stamp, documents.read_json(path) if path.is_file() else {}


def _get_case_columns(line: dict[str, Any], task: str) -> Row:
    ids = {"case_id": f"{task}:{line['doc_id']}", "input_hash": line.get("doc_hash")}
    return {"category": task} | extract_metadata_columns(line["doc"]) | ids


def _describe_answer(line: dict[str, Any]) -> str | None:
    """A multiple-choice task has log-likelihoods in place of an answer."""
    answer = next(iter(line.get("filtered_resps") or ()), None)
    text = f"expected {line.get('target')!r:.140}, got {answer!r}"
    return shorten_message(text) if isinstance(answer, str) else None


def _get_run_columns(summary: dict[str, Any], task: str, stamp: str | None) -> Row:
    config = (summary.get("configs") or {}).get(task) or {}
    sampler = (config.get("fewshot_config") or {}).get("sampler")
    example_count = config.get("num_fewshot") or (summary.get("n-shot") or {}).get(task)
    cache = (summary.get("config") or {}).get("use_cache")
    # The log does not say which responses were hits. Sampled generations bypass the cache.
    is_sampled = (config.get("generation_kwargs") or {}).get("do_sample")
    is_cached = cache and not cache.endswith(_EMPTY_CACHE_NAME) and not is_sampled
    if isinstance(seconds := summary.get("date"), int | float):
        timestamp: str | None = datetime.fromtimestamp(seconds, UTC).isoformat()
    else:
        timestamp = stamp and stamp[:11] + stamp[11:].replace("-", ":")
    is_fewshot_sampled = bool(example_count) and sampler != "first_n"
    return {
        "run_id": stamp,
        "timestamp": timestamp,
        "system": summary.get("model_name"),
        "cached": bool(is_cached),
        "has_sampled_fewshot": ("yes" if is_fewshot_sampled else "no") if summary else None,
    }


def _can_responses_vary(summary: dict[str, Any], task: str) -> bool:
    """Log-likelihoods are deterministic, although they differ in the last digits between runs."""
    output_type = ((summary.get("configs") or {}).get(task) or {}).get("output_type")
    backend = str((summary.get("config") or {}).get("model"))
    return output_type == "generate_until" and not _SEEDED_BACKEND.match(backend)


def _list_outcomes(
    line: dict[str, Any], higher_is_better: dict[str, bool]
) -> Iterator[tuple[str, Row]]:
    """Omit corpus metrics such as BLEU, whose lines hold texts and not scores."""
    for metric in line.get("metrics") or [name for name in ("acc", "exact_match") if name in line]:
        value = line[metric]
        if higher_is_better.get(metric) is False or _LOWER_IS_BETTER.search(metric):
            continue
        if isinstance(value, list) and value and all(isinstance(item, bool) for item in value):
            yield metric, {"passed": all(value)}
        elif isinstance(value, bool):
            yield metric, {"passed": value}
        elif isinstance(value, int | float | None):
            yield metric, {"passed": None, "score": to_score(value)}


def _check_fewshot_is_fixed(ids: Sequence[str], runs: Runs) -> None:
    """One random stream serves all documents of a task, so a subset gets other examples."""
    is_sampled = runs.get_latest("has_sampled_fewshot") == "yes"
    requested, sampled = _group_by_task(ids), _group_by_task(is_sampled.index[is_sampled].tolist())
    if tasks := [task for task in sampled if requested.get(task, sampled[task]) != sampled[task]]:
        raise InputError(
            f"lm-eval samples the few-shot examples of {format_list(tasks)} at random, so a subset "
            "would get different prompts from the full run. Set fewshot_config.sampler to first_n "
            "in the task or use --num_fewshot 0, and run the history again."
        )


def _list_placeholders(ids: Sequence[str], runs: Runs) -> list[str]:
    """Return one document for each task without a requested one, which would run in full."""
    requested, known = _group_by_task(ids), _group_by_task(runs.case_ids.tolist())
    return [f"{task}:{indices[0]}" for task, indices in known.items() if task not in requested]


def _group_by_task(ids: Sequence[str]) -> dict[str, list[int]]:
    """Sort and deduplicate the indices, or the harness logs results under the wrong doc_id."""
    tasks: dict[str, set[int]] = {}
    for case_id in ids:
        task, _, index = case_id.rpartition(":")
        if not task or not index.isdecimal():
            raise InputError(f"lm-eval needs case ids such as gsm8k:12, not {case_id!r}.")
        tasks.setdefault(task, set()).add(int(index))
    return {task: sorted(indices) for task, indices in sorted(tasks.items())}
