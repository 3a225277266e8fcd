"""Builders and readers that the tests of the harness adapters share."""

import json
from pathlib import Path

FIXTURES = Path(__file__).parent / "harnesses" / "fixtures"
PROMPTFOO_RUN = FIXTURES / "promptfoo" / "full.json"
DEEPEVAL_RUN = next((FIXTURES / "deepeval" / "full").iterdir())


def get_outcomes(runs):
    """Return each case's trials as P for a pass, F for a failure and - for no verdict."""
    letters = runs.trials["score"].map({1: "P", 0: "F"}).fillna("-")
    groups = letters.groupby(runs.trials["case"])
    return {runs.case_ids[case]: "".join(group) for case, group in groups}


def write_file(directory, content, name="results.json"):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def make_inspect_log(*samples, run_id="r1", task="qa", **spec):
    defaults = {"created": "2026-11-01T02:00:00Z", "model": "openai/big"}
    spec = defaults | {"run_id": run_id, "task": task} | spec
    rows = [{"epoch": 1, "input": f"{task} {sample['id']}"} | sample for sample in samples]
    return {"status": "success", "eval": spec, "samples": rows}


def make_inspect_sample(sample_id, value, **fields):
    return {"id": sample_id, "scores": {"match": {"value": value}}, **fields}
