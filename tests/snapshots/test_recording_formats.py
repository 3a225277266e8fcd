"""A ledger and a verdict cache of simulated calls, as evalplan 0.1.0 wrote them."""

import shutil
from decimal import Decimal
from pathlib import Path

import pandas as pd

import evalplan as ep
from evalplan.recording import Recorder, Tokens, Verdict, VerdictCache, VerdictKey

SNAPSHOTS = Path(__file__).with_name("recording")
RATES = {"large": {"input": 2, "cached_input": 0.2, "cache_write": 2.5, "output": 10}}
KEY_FIELDS = {
    "example": {"question": "Où est mon colis ?", "tags": [1, 2.5, None]},
    "answer": "Sent [1].",
    "criterion": "Is it polite?",
    "model": "large",
    "rubric_version": "2026-11",
}


def test_read_usage_keeps_every_value_of_a_version_1_ledger():
    path = SNAPSHOTS / "ledger.jsonl"
    expected = pd.read_json(path, lines=True, dtype=False).drop(columns="ledger_version")
    observed = ep.read_usage(path).to_frame()
    assert len(observed) == len(expected) == 5
    for name, column in expected.items():
        values = column.dropna()
        values = pd.to_datetime(values, utc=True) if name == "timestamp" else values
        assert observed.loc[values.index, name].tolist() == values.tolist(), name


def test_cost_of_a_version_1_ledger_is_unchanged():
    cost = ep.cost(SNAPSHOTS / "ledger.jsonl", RATES)
    assert (cost.total, cost.at_least, cost.activity.calls) == (Decimal("0.00514"), True, 4)
    assert cost.retry_cost == cost.judge_overhead == cost.savings.batch == Decimal("0.00225")
    assert cost.savings.prompt_cache == Decimal("0.00121")
    assert cost.savings.verdict_cache == Decimal("0.00179")


def test_recorder_extends_a_version_1_ledger(tmp_path):
    shutil.copy(SNAPSHOTS / "ledger.jsonl", tmp_path)
    Recorder(tmp_path).record("answer", "large", Tokens(1000, 100))
    assert ep.cost(tmp_path, RATES).total == Decimal("0.00814")


def test_replay_hits_the_keys_of_a_version_1_cache(tmp_path):
    path = shutil.copy(SNAPSHOTS / "verdicts.sqlite", tmp_path)
    cache = VerdictCache(path, Recorder(tmp_path / "ledger"))
    assert cache.replay(VerdictKey(**KEY_FIELDS)) == Verdict(True, "Polite.", cached=True)
    assert cache.replay(VerdictKey(**KEY_FIELDS, sample=2)) == Verdict(False, cached=True)
    assert cache.replay(VerdictKey(**KEY_FIELDS, sample=3)) is None
    assert ep.cost(tmp_path / "ledger", RATES).savings.verdict_cache == Decimal("0.00179")
