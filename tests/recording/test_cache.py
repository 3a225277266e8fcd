import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal

import pandas as pd
import pytest

import evalplan as ep
from evalplan.errors import InputError
from evalplan.recording import (
    Recorder,
    Tokens,
    Verdict,
    VerdictCache,
    VerdictKey,
)

KEY_FIELDS = {
    "example": {"question": "secret"}, "answer": "a", "criterion": "Is it polite?",
    "model": "m-2026", "rubric_version": "1",
}  # fmt: skip
KEY = VerdictKey(**KEY_FIELDS)


@pytest.mark.parametrize("part", [*KEY_FIELDS, "sample"])
def test_verdict_key_depends_on_every_field(part):
    assert VerdictKey(**KEY_FIELDS).digest == KEY.digest
    assert (
        VerdictKey(**KEY_FIELDS | {part: 2 if part == "sample" else "other"}).digest != KEY.digest
    )


def test_verdict_key_delimits_its_fields():
    one = VerdictKey(**KEY_FIELDS | {"example": "ab", "answer": "c"})
    assert one.digest != VerdictKey(**KEY_FIELDS | {"example": "a", "answer": "bc"}).digest


@pytest.mark.parametrize("part", ["model", "rubric_version"])
@pytest.mark.parametrize("version", [None, "", " ", "m-latest"])
def test_verdict_key_requires_fixed_versions(part, version):
    with pytest.raises(InputError, match=part):
        VerdictKey(**KEY_FIELDS | {part: version})


def test_replay_records_a_free_call_and_its_saving(tmp_path):
    cache = VerdictCache(tmp_path / "v.sqlite", Recorder(tmp_path / "ledger"))
    assert cache.replay(KEY) is None
    assert cache.store(KEY, False, Tokens(1000, 100), "rude") == Verdict(False, "rude")
    assert cache.replay(KEY) == Verdict(False, "rude", cached=True)
    cost = ep.cost(tmp_path / "ledger", {"m-2026": {"input": 2, "output": 10}})
    assert (cost.total, cost.savings.verdict_cache) == (0, Decimal("0.003"))
    assert b"secret" not in cache.path.read_bytes()


def test_store_keeps_only_true_and_false(tmp_path):
    cache = VerdictCache(tmp_path / "v.sqlite")
    assert cache.store(KEY, None) == Verdict(None)
    for invalid in (TimeoutError(), "error", 0.5):
        with pytest.raises(InputError):
            cache.store(KEY, invalid)
    assert cache.replay(KEY) is None


def test_store_raises_the_version_only_for_fields_that_version_1_lacks(tmp_path):
    cache = VerdictCache(tmp_path / "v.sqlite", Recorder(tmp_path / "ledger"))
    versions = []
    for sample, tokens in enumerate([Tokens(1000, 100), Tokens(1000, 100, batch=True)]):
        key = VerdictKey(**KEY_FIELDS, sample=sample)
        cache.store(key, True, tokens)
        cache.replay(key)
        with closing(sqlite3.connect(cache.path)) as database:
            versions += database.execute("PRAGMA user_version").fetchone()
    assert versions == [1, 2]
    cost = ep.cost(tmp_path / "ledger", {"m-2026": {"input": 2, "output": 10}})
    assert cost.savings.verdict_cache == Decimal("0.0045")


@pytest.mark.parametrize(("replayed", "expected_trials"), [(False, 3), ([False, True, True], 1)])
def test_read_runs_counts_cached_verdicts_on_fresh_answers(tmp_path, replayed, expected_trials):
    cache = VerdictCache(tmp_path / "v.sqlite")
    verdicts = [cache.store(KEY, True), cache.replay(KEY), cache.replay(KEY)]
    table = pd.DataFrame(verdicts).assign(case_id="c", sample=[1, 2, 3], replayed=replayed)
    assert ep.read_runs(table).trial_counts.tolist() == [[expected_trials]]


def test_verdict_cache_is_shared_between_processes(tmp_path):
    script = (
        "import sys; from evalplan.recording import *; cache = VerdictCache(sys.argv[1])\n"
        "for n in range(int(sys.argv[2]), 45, 3):\n"
        f"    cache.store(VerdictKey(**{KEY_FIELDS}, sample=n), True)"
    )
    path = tmp_path / "v.sqlite"
    writers = [subprocess.Popen([sys.executable, "-c", script, path, n]) for n in "012"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    cache = VerdictCache(path)
    assert all(cache.replay(VerdictKey(**KEY_FIELDS, sample=n)).passed for n in range(45))


def test_verdict_cache_rejects_other_files_without_changing_them(tmp_path):
    newer, foreign, text = (tmp_path / name for name in ("newer", "foreign", "text"))
    VerdictCache(newer)
    for path, statement in ((newer, "PRAGMA user_version = 3"), (foreign, "CREATE TABLE t (a)")):
        with closing(sqlite3.connect(path)) as database:
            database.execute(statement)
    text.write_text("notes " * 100)
    for path, cause in (
        (newer, "newer evalplan"),
        (foreign, "not a verdict"),
        (text, "cannot use"),
    ):
        before = path.read_bytes()
        with pytest.raises(InputError, match=cause):
            VerdictCache(path)
        assert path.read_bytes() == before
