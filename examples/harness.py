"""A small harness that records every call and uses every lever, against a mock provider.

python examples/harness.py push-1 --out scratch
evalplan cost scratch/ledger --rates examples/evalplan.toml --runs scratch/runs
evalplan gate --runs scratch/runs -- python examples/harness.py push-2 --out scratch
"""

import argparse
import csv
import http.client
import json
import os
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from provider import pad_text, run_server

from evalplan import recording
from evalplan.recording import Tokens, Verdict

LEVERS = ["none", "prompt_cache", "deterministic_checks", "verdict_cache", "subset", "cheap_judge"]
CHECKS = {
    "format": lambda answer: answer.startswith("Answer:"),
    "citation": lambda answer: "[source]" in answer,
}
JUDGED_CRITERIA = ["grounded", "complete", "tone"]
RUBRIC = {
    name: pad_text(f"Grade the answer for {name}.", 300) for name in [*CHECKS, *JUDGED_CRITERIA]
}
RUBRIC_VERSION = "1"
CASE_COUNT, PUSH_CASE_COUNT, CONCURRENCY = 100, 50, 16


class Harness:
    def __init__(self, options: argparse.Namespace, port: int) -> None:
        self.port, self.timeout, self.commit = port, options.timeout, options.run_id
        self.levers = LEVERS[: LEVERS.index(options.through) + 1]
        self.case_ids = list_trials(PUSH_CASE_COUNT if "subset" in self.levers else CASE_COUNT)
        self.judge_model = "small" if "cheap_judge" in self.levers else "large"
        self.recorder = recording.Recorder(options.out / "ledger")
        self.cache = recording.VerdictCache(options.out / "verdicts.sqlite", self.recorder)
        calls_per_trial = 1 + len(
            JUDGED_CRITERIA if "deterministic_checks" in self.levers else RUBRIC
        )
        call_count = calls_per_trial * len(self.case_ids)
        self.retries = recording.Retries(call_count, cap=0.1, first_wait=0.05)

    def call_model(
        self, role: str, model: str, messages: list[str], criterion: str | None = None
    ) -> tuple[str, Tokens]:
        """Make one attempt at one call, which is one line of the ledger."""
        request = {"model": model, "messages": [{"role": "user", "content": m} for m in messages]}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=self.timeout)
        with self.recorder.call(role, model, criterion=criterion) as call, closing(connection):
            connection.request("POST", "/v1/chat/completions", json.dumps(request).encode())
            response = call.read(json.load(connection.getresponse()))
        return response["choices"][0]["message"]["content"], call.tokens

    def grade_answer(self, context: str, answer: str, name: str) -> Verdict:
        # The key includes the answer, so a hit grades the fresh answer of this trial.
        key = recording.VerdictKey(
            example=context,
            answer=answer,
            criterion=RUBRIC[name],
            model=self.judge_model,
            rubric_version=RUBRIC_VERSION,
        )
        if "verdict_cache" in self.levers and (hit := self.cache.replay(key, criterion=name)):
            return hit
        # With the criterion last, a case's calls share a prefix that the provider can cache.
        if "prompt_cache" in self.levers:
            messages = [context, answer, RUBRIC[name]]
        else:
            messages = [RUBRIC[name], context, answer]
        try:
            text, tokens = self.retries.call(
                self.call_model, "judge", self.judge_model, messages, name
            )
        except TimeoutError:
            return Verdict(None)
        passed = {"PASS": True, "FAIL": False}.get(text.split()[0])
        if "verdict_cache" in self.levers:
            return self.cache.store(key, passed, tokens)
        return Verdict(passed)

    def run_trial(self, case_id: str) -> dict[str, Verdict]:
        """Generate a fresh answer, never a cached one, and grade it."""
        context = pad_text(f"Case {case_id.removeprefix('case-')} and its documents.", 1200)
        prompt = [pad_text(f"Commit {self.commit} of the assistant.", 100), context]
        with recording.scope(case_id=case_id):
            try:
                answer, _ = self.retries.call(self.call_model, "answer", "assistant", prompt)
            except TimeoutError:
                return {name: Verdict(None) for name in RUBRIC}
            if "deterministic_checks" not in self.levers:
                return {name: self.grade_answer(context, answer, name) for name in RUBRIC}
            return recording.checks_first(
                answer,
                CHECKS,
                JUDGED_CRITERIA,
                lambda name: self.grade_answer(context, answer, name),
            )


def list_trials(case_count: int) -> list[str]:
    """Return one case id for each trial. The gate repeats an id to request several trials."""
    if path := os.environ.get("EVALPLAN_CASES"):
        return Path(path).read_text(encoding="utf-8").splitlines()
    return [f"case-{number}" for number in range(case_count)]


def write_results(
    path: Path, run_id: str, trials: Iterable[tuple[str, dict[str, Verdict]]]
) -> None:
    """Write a runs table. `cached` describes the verdict, and `replayed` the answer."""
    trial_counts = Counter[str]()
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["run_id", "case_id", "sample", "criterion", "passed", "cached", "replayed"]
        )
        for case_id, verdicts in trials:
            trial_counts[case_id] += 1
            trial_key = [run_id, case_id, trial_counts[case_id]]
            for name, verdict in verdicts.items():
                writer.writerow([*trial_key, name, verdict.passed, verdict.cached, False])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_id")
    parser.add_argument("--out", type=Path, default=Path("scratch"))
    parser.add_argument("--through", choices=LEVERS, default="subset", help="the last lever used")
    parser.add_argument("--timeout", type=float, default=30, help="seconds to wait for a call")
    parser.add_argument("--timeout-share", type=float, default=0, help="calls that get no reply")
    options = parser.parse_args(arguments)

    with run_server(options.timeout_share) as port, recording.scope(run_id=options.run_id):
        harness = Harness(options, port)
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            results = list(pool.map(recording.carry(harness.run_trial), harness.case_ids))

    path = os.environ.get("EVALPLAN_RESULTS") or options.out / "runs" / f"{options.run_id}.csv"
    write_results(Path(path), options.run_id, zip(harness.case_ids, results, strict=True))


if __name__ == "__main__":
    main()
