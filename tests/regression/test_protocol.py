"""Who is blamed for a drop: the base commit, a fall of main, and a first day."""

import numpy as np
import pytest
import suites
from suites import MIN_PUSH_COUNT, assert_error_rate

import evalplan as ep
from evalplan.regression.outcomes import UndecidedReason

RATE = suites.draw_rates(cases=120)
IDS = [f"c{case:05}" for case in range(120)]
FALLEN = suites.apply_push(RATE, "stable", 0.1, np.random.default_rng(5))


@pytest.fixture(scope="module")
def gate():
    return ep.Gate(suites.make_runs(suites.draw_runs(RATE, 30)))


@pytest.fixture(scope="module")
def first_day_gate():
    return ep.Gate.from_cases(IDS)


def replay_pushes(gate, main_rate, drop, count=MIN_PUSH_COUNT, *, has_base=True):
    rng, verdicts = np.random.default_rng(2), []
    for seed in range(count):
        candidate = suites.apply_push(main_rate, "thin" if seed % 2 else "random", drop, rng)
        run_base = suites.make_harness(main_rate, rng) if has_base else None
        verdicts.append(gate.run(suites.make_harness(candidate, rng), seed, run_base))
    assert max(verdict.waves for verdict in verdicts) <= 8
    return verdicts


@pytest.mark.slow
@pytest.mark.parametrize("main_rate", [FALLEN, 0.88 * RATE], ids=["base fell", "provider degraded"])
def test_run_does_not_charge_the_fall_of_the_base(gate, main_rate):
    verdicts = replay_pushes(gate, main_rate, 0)
    assert_error_rate([verdict.decision == "regression" for verdict in verdicts], 0.05)
    assert np.mean([verdict.decision == "clear" for verdict in verdicts]) > 0.9
    confirmed = [verdict for verdict in verdicts[:40] if verdict.is_paired]
    assert np.mean([verdict.base_has_fallen for verdict in confirmed]) > 0.6


@pytest.mark.parametrize("max_repeats", [1, 30])
@pytest.mark.parametrize("max_waves", [1, 2, 3, 4])
def test_run_confirms_a_collapse_within_few_waves(max_waves, max_repeats):
    history = suites.make_runs(np.ones((2, 40)))
    gate = ep.Gate(history, 0.25, max_waves=max_waves, max_repeats=max_repeats)
    verdict = gate.run(lambda ids: [False] * len(ids), 1, lambda ids: [True] * len(ids))
    assert verdict.decision == "regression" and verdict.waves <= max_waves


@pytest.mark.slow
def test_run_keeps_the_power_through_both_stages(gate):
    verdicts = replay_pushes(gate, RATE, 0.08)
    assert_error_rate([verdict.decision != "regression" for verdict in verdicts], 0.2)
    assert all(verdict.is_paired for verdict in verdicts if verdict.decision == "regression")


@pytest.mark.slow
def test_run_seldom_needs_the_base_for_an_unchanged_push(gate):
    assert np.mean([each.base_trial_count > 0 for each in replay_pushes(gate, RATE, 0, 300)]) < 0.08


@pytest.mark.parametrize("base_rate", [0 * RATE, 0.3 * RATE, 0.7 * RATE])
def test_run_is_not_cleared_by_a_broken_base(gate, base_rate):
    rng = np.random.default_rng(0)
    candidate = np.minimum(3 * base_rate, 0.85 * RATE)
    verdicts = [
        gate.run(suites.make_harness(candidate, rng), seed, suites.make_harness(base_rate, rng))
        for seed in range(30)
    ]
    reasons = [verdict.reason for verdict in verdicts if verdict.is_paired]
    assert UndecidedReason.BASE_COLLAPSED in reasons
    assert base_rate.mean() > 0.5 or set(reasons) == {UndecidedReason.BASE_COLLAPSED}


def test_run_is_not_cleared_by_a_base_without_scores(gate):
    verdict = gate.run(lambda ids: [False] * len(ids), run_base=lambda ids: [None] * len(ids))
    assert verdict.reason is UndecidedReason.MISSING_SCORES


@pytest.mark.slow
@pytest.mark.parametrize(("drop", "bound"), [(0, 0.05), (0.08, 0.2)])
def test_from_cases_keeps_the_bounds(first_day_gate, drop, bound):
    verdicts = replay_pushes(first_day_gate, RATE, drop)
    assert_error_rate([(each.decision == "regression") != bool(drop) for each in verdicts], bound)
    assert all(each.trial_count == each.base_trial_count for each in verdicts)


def test_from_cases_reports_in_the_units_of_the_scale():
    gate = ep.Gate.from_cases(IDS, (1, 5), 0.05)
    verdict = gate.run(lambda ids: [3] * len(ids), run_base=lambda ids: [4] * len(ids))
    assert (verdict.decision, verdict.drop) == ("regression", pytest.approx(0.25))
    assert verdict.to_dict()["score_drop"] == pytest.approx(1) and verdict.baseline is None


def test_from_cases_needs_run_base(first_day_gate):
    with pytest.raises(ep.InputError, match="`run_base`"):
        first_day_gate.run(lambda ids: [True] * len(ids))


def make_fallen_gate(newest_rate, run_count):
    runs = np.vstack([suites.draw_runs(RATE, 28), suites.draw_runs(newest_rate, run_count, 1)])
    return ep.Gate(suites.make_runs(runs))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("main_rate", "run_count"),
    [(FALLEN, 1), (0.85 * RATE, 2), (0.3 * RATE, 1)],
    ids=["cases", "thin", "collapse"],
)
def test_run_does_not_charge_a_fall_in_the_newest_runs(main_rate, run_count):
    gate = make_fallen_gate(main_rate, run_count)
    # Main's true rate given its fallen runs: the bound is an average over such histories.
    verdicts = replay_pushes(gate, main_rate, 0, 200, has_base=False)
    assert sum(verdict.decision == "regression" for verdict in verdicts) <= 10
    undecided = [verdict for verdict in verdicts if verdict.decision == "undecided"]
    assert {verdict.reason for verdict in undecided} == {UndecidedReason.UNCONFIRMED_FALL}
    assert "--baseline-from night-028" in undecided[0].summary().answer


@pytest.mark.slow
def test_run_does_not_clear_a_harmful_push_after_an_outage():
    gate = make_fallen_gate(FALLEN, 1)
    verdicts = replay_pushes(gate, RATE, 0.08, 200, has_base=False)
    assert np.mean([verdict.decision == "clear" for verdict in verdicts]) <= 0.2
    same_cases = replay_pushes(gate, FALLEN, 0, 100, has_base=False)
    assert np.mean([verdict.decision == "clear" for verdict in same_cases]) <= 0.2
    assert (
        np.mean(
            [each.decision == "clear" for each in replay_pushes(gate, RATE, 0, 100, has_base=False)]
        )
        >= 0.9
    )


@pytest.mark.slow
def test_run_blocks_a_drop_beyond_the_fall():
    verdicts = replay_pushes(make_fallen_gate(FALLEN, 2), FALLEN, 0.15, 50, has_base=False)
    assert np.mean([verdict.decision == "regression" for verdict in verdicts]) >= 0.9
