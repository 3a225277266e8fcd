"""The adapter for Inspect AI. A case is `task:sample id`."""

import glob
import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from evalplan.errors import InputError
from evalplan.harnesses import inspect_lister, inspect_log
from evalplan.harnesses.base import (
    Harness,
    RepeatMode,
    Request,
    ResultFile,
    Row,
    compute_digest,
    get_repeat_count,
)
from evalplan.harnesses.inspect_scores import EpochRule, list_score_rows, reduce_epochs
from evalplan.harnesses.inspect_usage import is_replayed, list_calls
from evalplan.harnesses.rows import (
    build_trial_rows,
    extract_metadata_columns,
    read_records,
    shorten_message,
)
from evalplan.runs import Runs
from evalplan.tables.output import write_text

# Inspect splits --sample-id at commas. This glob matches a comma and no other printable ASCII.
_COMMA_GLOB = "[!--~ -+]"
# Their figure is the mean over epochs, so each epoch is a trial.
_PER_EPOCH_REDUCERS = ("mean", "collect", "pass_at_1", "pass_k_1")
# A log's summaries keep this much of a text, and a hash must not depend on which part was read.
_SUMMARY_TEXT_LENGTH = 5120


class Inspect(Harness):
    """Reads .eval and .json logs, and selects with `--sample-id` and `--epochs`."""

    name = "inspect"
    aliases = ("inspect-ai",)
    repeat_mode = RepeatMode.UNIFORM
    example_command = ("inspect", "eval", "task.py")
    records_usage = True
    can_list = True

    def recognises(self, file: ResultFile) -> bool:
        return file.suffix == ".eval" or isinstance(file.json.get("eval"), dict)

    def is_companion(self, path: Path) -> bool:
        return path.name in ("logs.json", "listing.json", "eval-set.json")

    def results(self, file: ResultFile) -> Iterator[Row]:
        log = inspect_log.read_log(file, needs_events=False)
        header = next(log)
        spec = header["eval"]
        config = spec.get("config") or {}
        if config.get("log_samples") is False:
            raise InputError(f"{file.path}: the log has no samples. Omit --no-log-samples.")
        run = _get_run_columns(spec) | {"system": spec["model"]}
        run["run_status"] = header.get("status", "started")
        trials, scores = [], []
        for sample in log:
            trials.append(_get_trial_columns(sample, spec, run))
            is_error = sample.get("error") and not config.get("score_on_error")
            is_void = is_error or sample.get("invalidation")
            scores.append({} if is_void else sample.get("scores") or {})
        pairs = list(zip(trials, list_score_rows(scores, spec), strict=True))
        if rule := _get_epoch_rule(spec):
            pairs = reduce_epochs(pairs, rule, file.path)
        for trial, criteria in pairs:
            costs = {name: trial.pop(name) for name in ("dollars", "seconds")}
            yield from build_trial_rows(trial, criteria or [{"passed": None}], **costs)

    def usage(self, file: ResultFile) -> Iterator[Row]:
        log = inspect_log.read_log(file, needs_events=True)
        header = next(log)
        spec = header["eval"]
        epoch_count = rule.epoch_count if (rule := _get_epoch_rule(spec)) else 1
        for sample in log:
            case = _get_run_columns(spec) | {"case_id": f"{spec['task']}:{sample['id']}"}
            case["sample"] = (sample.get("epoch", 1) - 1) // epoch_count + 1
            for call in list_calls(sample, header):
                yield case | call

    def subset_text(self, ids: Sequence[str], runs: Runs) -> str:
        return ",".join(_select_samples(ids, runs)[0]) + "\n"

    def describe_repeats(self, ids: Sequence[str], runs: Runs) -> str:
        arguments = " ".join(_get_epoch_arguments(max(Counter(ids).values()), ids, runs))
        return f"Add {arguments} to `inspect eval`. Inspect repeats every sample equally often."

    def request(self, ids: Sequence[str], runs: Runs, scratch: Path, out: Path) -> Request:
        selectors, selected_ids = _select_samples(ids, runs)
        arguments = [f"--sample-id={','.join(selectors)}", f"--log-dir={out}"]
        arguments += _get_epoch_arguments(get_repeat_count(ids), ids, runs)
        return Request(arguments, _get_cache_variables(scratch), selected_ids)

    def request_suite(self, runs: Runs, scratch: Path, out: Path) -> Request:
        return Request([f"--log-dir={out}"], _get_cache_variables(scratch))

    def request_cases(self, scratch: Path, out: Path) -> Request:
        source = Path(inspect_lister.__file__).read_text(encoding="utf-8")
        path = write_text(scratch / inspect_lister.LISTER_NAME, source)
        return Request([f"--solver={path}", f"--log-dir={out}", "--display=none"])

    def read_cases(self, scratch: Path, out: Path, known_ids: Collection[str]) -> Iterator[Row]:
        for sample in read_records((scratch / inspect_lister.LISTER_NAME).with_suffix(".jsonl")):
            yield _get_case_columns(sample, sample["task"])


def _get_cache_variables(scratch: Path) -> dict[str, str]:
    """No option overrides `cache=True` in a solver, so the cache is an empty directory."""
    return {"INSPECT_CACHE_DIR": str(scratch / "cache")}


def _get_run_columns(spec: dict[str, Any]) -> Row:
    """The tasks of one `inspect eval` share a run id, so their logs form one run."""
    return {"run_id": spec.get("run_id") or spec["created"], "timestamp": spec["created"]}


def _get_case_columns(sample: dict[str, Any], task: str) -> Row:
    return {
        "category": task,
        **extract_metadata_columns(sample.get("metadata")),
        "case_id": f"{task}:{sample['id']}",
        "selector": json.dumps([task, str(sample["id"])]),
        "input_hash": compute_digest(_extract_texts([sample.get("input"), sample.get("target")])),
    }


def _extract_texts(value: Any) -> Any:
    """Reduce messages, whose ids are random, to what a summary keeps of their content."""
    match value:
        case str():
            return value[:_SUMMARY_TEXT_LENGTH]
        case list():
            return list(map(_extract_texts, value))
        case {"type": "text", "text": inner} | {"role": _, "content": inner}:
            return _extract_texts(inner)
        case {"type": str(kind)}:
            return f"({kind.capitalize()})"
    return value


def _get_trial_columns(sample: dict[str, Any], spec: dict[str, Any], run: Row) -> Row:
    error = sample.get("error")
    costs = [usage.get("total_cost") for usage in (sample.get("model_usage") or {}).values()]
    is_cached = is_replayed(sample)
    seconds = sample.get("working_time", sample.get("total_time"))
    return {
        **_get_case_columns(sample, spec["task"]),
        **run,
        "long_id": f"{_format_task_variant(spec)}:{sample['id']}",
        "sample": sample.get("epoch", 1),
        "trial_id": sample.get("uuid"),
        "message": shorten_message(error.get("message") if isinstance(error, dict) else error),
        "cached": is_cached,
        "dollars": sum(costs) if costs and None not in costs and not is_cached else None,
        "seconds": None if is_cached else seconds,
    }


def _format_task_variant(spec: dict[str, Any]) -> str:
    """Return the task with the arguments and the solver that it was given: `qa(level=2)`."""
    arguments = dict(spec.get("task_args_passed", spec.get("task_args")) or {})
    if spec.get("solver"):
        arguments |= {"solver": spec["solver"], **(spec.get("solver_args_passed") or {})}
    listed = ", ".join(f"{name}={value}" for name, value in sorted(arguments.items()))
    return f"{spec['task']}({listed})"


def _format_rule_key(task: str) -> str:
    return f"evalplan_epoch_rule_{compute_digest(task)}"


def _get_epoch_rule(spec: dict[str, Any]) -> EpochRule | None:
    """Return the rule that a request recorded, or else that of the log's headline figure."""
    if requested := (spec.get("metadata") or {}).get(_format_rule_key(spec["task"])):
        return EpochRule.parse(requested)
    config = spec.get("config") or {}
    reducers = config.get("epochs_reducer") or ["mean"]
    reducer = (spec.get("headline_metric") or {}).get("reducer") or reducers[0]
    rule = EpochRule(reducer, config.get("epochs") or 1)
    return None if rule.epoch_count == 1 or reducer in _PER_EPOCH_REDUCERS else rule


def _get_epoch_arguments(repeat_count: int, ids: Sequence[str], runs: Runs) -> list[str]:
    """Under a reducer such as `max`, one trial is as many epochs as the history reduced.

    The rule goes into the log's metadata, so that the reader can split the epochs into trials.
    Inspect itself gets `mean`, because it refuses `pass_at_5` with fewer than five epochs.
    """
    samples, texts = _get_samples(runs), runs.get_latest("epoch_rule")
    rules = {samples[key].task: EpochRule.parse(texts[key]) for key in ids if texts[key]}
    epoch_count = repeat_count * max((rule.epoch_count for rule in rules.values()), default=1)
    metadata = [f"--metadata={_format_rule_key(task)}={rule}" for task, rule in rules.items()]
    return [f"--epochs={epoch_count}", "--epochs-reducer=mean", *metadata]


class _Sample(NamedTuple):
    task: str
    id: str

    @property
    def scope(self) -> str:
        """The prefix that limits a selector to the task, if Inspect's syntax can express it."""
        return "" if not self.task or re.search("[:,]", self.task) else f"{self.task}:"

    @property
    def pattern(self) -> str:
        """The id as a glob that survives Inspect's splitting and stripping."""
        escaped = re.sub(
            r"^\s|\s$" + ("" if self.scope else "|:"), r"[\g<0>]", glob.escape(self.id)
        )
        return escaped.replace(",", _COMMA_GLOB)


def _get_samples(runs: Runs) -> dict[str, _Sample]:
    """Return each case's task and sample id. A history that is a plain table has no selectors."""
    samples = {}
    for case_id, selector in runs.get_latest("selector").items():
        parts = case_id.split(":", 1) if ":" in case_id else ["", case_id]
        samples[case_id] = _Sample(*(json.loads(selector) if selector[:2] == '["' else parts))
    return samples


def _select_samples(ids: Sequence[str], runs: Runs) -> tuple[list[str], list[str]]:
    """Return the items of `--sample-id`, and the ids of all the cases that they select."""
    samples = _get_samples(runs)
    chosen = dict.fromkeys(samples[case_id] for case_id in ids)
    if any(not sample.scope for sample in chosen):
        # An id without a scope goes to every task, and Inspect fails a task in which none matches.
        matched_tasks = {samples[case_id].task for case_id in _match_samples(chosen, samples)}
        first_samples = {sample.task: sample for sample in reversed(samples.values())}
        chosen |= dict.fromkeys(
            sample for task, sample in first_samples.items() if task not in matched_tasks
        )
    return [sample.scope + sample.pattern for sample in chosen], _match_samples(chosen, samples)


def _match_samples(chosen: dict[_Sample, None], samples: dict[str, _Sample]) -> list[str]:
    """Apply Inspect's rule, under which 007 equals 7."""
    literals, globs = defaultdict(set), defaultdict(list)
    for sample in chosen:
        if sample.pattern == sample.id:
            literals[sample.scope].add(_normalize_id(sample.id))
        else:
            globs[sample.scope].append(sample.pattern)
    return [
        case_id
        for case_id, sample in samples.items()
        if any(
            _normalize_id(sample.id) in literals[scope]
            or any(fnmatchcase(sample.id, pattern) for pattern in globs[scope])
            for scope in {"", sample.scope}
        )
    ]


def _normalize_id(sample_id: str) -> str:
    return sample_id.lstrip("0") if sample_id.isdecimal() else sample_id
