import numpy as np
import pandas as pd
import pytest

import evalplan as ep
from evalplan.harnesses import simulated


def make_history(values, **options):
    rows = [
        {"run_id": f"night-{run}", "case_id": f"case-{case}", "score": value}
        for run, value in enumerate(values)
        for case in range(100)
    ]
    return pd.DataFrame(rows), ep.read_runs(pd.DataFrame(rows), **options)


def test_simulate_draws_independent_trials_within_and_across_waves():
    _, history = make_history([0, 1])
    first, again, second = (
        simulated.simulate_trials(history, ["case-0"] * 2000, 0, 0, wave)["passed"].to_numpy(int)
        for wave in (1, 1, 2)
    )
    assert (first == again).all()
    # The standard error of each fraction is 0.011.
    assert first.mean() == pytest.approx(0.5, abs=0.04)
    assert (first == second).mean() == pytest.approx(0.5, abs=0.04)


def test_simulate_breaks_same_cases_in_every_wave():
    _, history = make_history([1])
    first, second = (
        simulated.simulate_trials(history, history.case_ids, 0.25, 3, wave) for wave in (1, 2)
    )
    assert first["passed"].sum() == 75
    assert first.equals(second)


def test_main_writes_scores_on_scale(tmp_path, monkeypatch):
    frame, history = make_history([4, 5], scale=(1, 5))
    monkeypatch.chdir(tmp_path)
    frame.to_csv("runs.csv", index=False)
    np.savetxt("cases.txt", list(history.case_ids) * 10, fmt="%s")
    for name, value in {"CASES": "cases.txt", "RESULTS": "results.csv", "WAVE": "1"}.items():
        monkeypatch.setenv(f"EVALPLAN_{name}", value)
    monkeypatch.setattr(
        "sys.argv", ["simulated", "--runs", "runs.csv", "--scale", "1", "5", "--drop", "0.1"]
    )
    simulated.main()
    scores = pd.read_csv("results.csv")["score"]
    assert set(scores) == {1, 4, 5}
    assert scores.mean() == pytest.approx(4.5 - 0.1 * 4, abs=0.06)
