"""Must-pass cases, limits, and pushes that change the suite."""

import numpy as np
import pandas as pd
import pytest
import suites
from suites import MIN_PUSH_COUNT, assert_error_rate

import evalplan as ep
from evalplan.regression.outcomes import UndecidedReason
from evalplan.regression.rules import fit_must_pass_records, select_must_pass

RATE = np.concatenate([[1, 1, 1, 1, 0.97, 0.95, 0.9, 0.9, 0.8, 0.7], suites.draw_rates(cases=110)])
IDS = [f"c{case:05}" for case in range(120)]
MUST_PASS = IDS[:10]
HISTORY = suites.make_runs(suites.draw_runs(RATE, 20))


@pytest.fixture(scope="module")
def gate():
    return ep.Gate(HISTORY, must_pass=MUST_PASS)


def break_cases(*indices, rate=RATE):
    return np.where(np.isin(np.arange(len(rate)), indices), 0, rate)


def pass_all(ids):
    return [True] * len(ids)


@pytest.mark.parametrize("has_base", [False, True])
def test_run_blocks_a_broken_must_pass_case(gate, has_base):
    rng, decisions = np.random.default_rng(0), []
    for seed in range(450):
        run_base = suites.make_harness(RATE, rng) if has_base else None
        verdict = gate.run(suites.make_harness(break_cases(seed % 9), rng), seed, run_base)
        decisions.append(verdict.decision)
    assert decisions.count("regression") >= 446
    assert verdict.broke[0] == IDS[449 % 9] and set(MUST_PASS) <= set(verdict.cases.index)


@pytest.mark.slow
def test_run_keeps_alpha_with_flaky_must_pass_cases(gate):
    rng = np.random.default_rng(0)
    gates = [
        gate,
        *(
            ep.Gate(suites.make_runs(suites.draw_runs(RATE, 8, seed)), must_pass=MUST_PASS)
            for seed in (1, 2, 3)
        ),
    ]
    verdicts = [
        gates[seed % 4].run(suites.make_harness(RATE, rng), seed) for seed in range(MIN_PUSH_COUNT)
    ]
    assert_error_rate([verdict.decision != "clear" for verdict in verdicts], 0.05)
    assert_error_rate(
        [any(each.decision != "clear" for each in verdict.rule_results) for verdict in verdicts],
        0.01,
    )


def test_run_does_not_charge_a_must_pass_case_that_the_base_fails(gate):
    rate = np.round(break_cases(0))
    rng = np.random.default_rng(0)
    verdict = gate.run(suites.make_harness(rate, rng), 1, suites.make_harness(rate, rng))
    assert (verdict.decision, verdict.unprotected, verdict.has_warning) == (
        "clear",
        (IDS[0],),
        True,
    )


def test_run_blocks_a_must_pass_case_on_a_first_day():
    gate = ep.Gate.from_cases(IDS, must_pass=MUST_PASS)
    verdict = gate.run(lambda ids: [case != IDS[3] for case in ids], run_base=pass_all)
    assert (verdict.decision, verdict.broke) == ("regression", (IDS[3],))


def test_run_does_not_clear_a_must_pass_case_without_a_score(gate):
    verdict = gate.run(lambda ids: [None if case == IDS[0] else True for case in ids])
    assert (verdict.decision, verdict.reason) == ("undecided", UndecidedReason.MISSING_SCORES)


def test_run_blocks_a_must_pass_case_whose_score_falls():
    history = suites.make_runs(np.full((10, 40), 4.5), scale=(1, 5))
    gate = ep.Gate(history, 0.2, must_pass=IDS[:1], max_waves=1)
    decisions = [
        gate.run(lambda ids, low=low: [low if case == IDS[0] else 4.5 for case in ids])
        .rule_results[0]
        .decision
        for low in (4, 3)
    ]
    assert decisions == ["clear", "regression"]


def test_fit_must_pass_records_asks_more_of_flaky_cases():
    runs = np.ones((20, 4))
    runs[::3, 1], runs[:, 2], runs[:17, 3] = 0, 0, 0
    records = fit_must_pass_records(
        ep.baseline(suites.make_runs(runs, 1), screening=False), IDS[:4], 0.001
    )
    # After 20 passes, 3 failures have the probability 3! / (22 × 23 × 24), and 2 have 0.004.
    assert [each.failure_count for each in records.values()][:2] == [3, 9]
    assert [each.is_protected for each in records.values()] == [True, True, False, True]


def test_select_must_pass_matches_any_column():
    assert select_must_pass({"Category": ["K0"], "case_id": [IDS[99]]}, HISTORY) == (
        *IDS[:24],
        IDS[99],
    )
    cases = pd.DataFrame({"case_id": ["new"], "category": ["k0"]})
    assert select_must_pass({"category": ["k0"]}, HISTORY, cases)[-1] == "new"
    for selectors, cause in (
        ({"category": ["safty"]}, "k0, k1"),
        ({"topic": ["x"]}, "no such column"),
    ):
        with pytest.raises(ep.InputError, match=cause):
            select_must_pass(selectors, HISTORY)


def test_run_refuses_an_unknown_must_pass_case():
    with pytest.raises(ep.InputError, match="typo"):
        ep.Gate(HISTORY, must_pass=["typo"], max_waves=1).run(pass_all)


@pytest.mark.slow
def test_run_enforces_a_category_limit():
    gate, rng = ep.Gate(HISTORY, 0.2, category_limits={"k0": 0.2}), np.random.default_rng(0)
    in_category = np.arange(120) < 24
    lower = np.where(in_category, RATE * (1 - 0.2 / RATE[:24].mean()), RATE)
    for rate, bound in ((RATE, 0.05), (lower, 0.2)):
        verdicts = [
            gate.run(suites.make_harness(rate, rng), seed) for seed in range(MIN_PUSH_COUNT)
        ]
        assert_error_rate(
            [(each.decision == "regression") != (rate is lower) for each in verdicts], bound
        )
    assert (verdicts[0].rule_results[0].name, verdicts[0].rule_results[0].limit) == ("k0", 0.2)


def make_criterion_runs(run_count, facts):
    table = suites.make_table(np.ones((run_count, 100)))
    return ep.read_runs(
        pd.concat(
            [
                table.assign(criterion="tone"),
                table.assign(criterion="facts", passed=np.resize(facts, len(table))),
            ]
        )
    )


def test_run_enforces_a_criterion_limit_that_other_failures_would_hide():
    # Half of the cases fail on facts anyway, so losing their tone leaves the pass rate as it was.
    gate = ep.Gate(make_criterion_runs(10, [0, 1]), criterion_limits={"tone": 0.1})

    def run_cases(ids):
        return [
            ep.Trial(is_odd := int(case[1:]) % 2 == 1, {"tone": is_odd, "facts": is_odd})
            for case in ids
        ]

    verdict = gate.run(run_cases)
    assert (verdict.decision, verdict.rule_results[0].decision) == ("regression", "regression")
    with pytest.raises(ep.InputError, match="`criterion_limits`"):
        gate.run(pass_all)


def test_compare_enforces_the_rules():
    history, candidate = make_criterion_runs(10, [1]), make_criterion_runs(1, np.arange(100) > 0)
    result = ep.compare(history, candidate, must_pass=IDS[:2], criterion_limits={"facts": 0.3})
    assert result.reason is UndecidedReason.MUST_PASS_UNCONFIRMED
    assert [each.decision for each in result.rule_results][1:] == ["undecided", "clear"]
    repeated = make_criterion_runs(4, np.arange(100) > 0)
    assert ep.compare(history, repeated, must_pass=IDS[:2]).rule_results[0].decision == "regression"
    with pytest.raises(ep.InputError, match="k0, k1"):
        ep.compare(history, candidate, category_limits={"safety": 0.1})


def test_run_reports_added_and_removed_cases(gate):
    requested = []

    def run_cases(ids):
        requested.extend(ids)
        return [case.startswith("c") for case in ids]

    verdict = gate.run(run_cases, case_ids=[*IDS[1:110], "new-1", "new-2"])
    assert (verdict.decision, verdict.added, verdict.failing_added) == (
        "clear",
        ("new-1", "new-2"),
        verdict.added,
    )
    assert verdict.removed == (IDS[0], *IDS[110:]) and set(requested).isdisjoint(verdict.removed)
    assert verdict.has_warning and verdict.suite_cases == 111
    assert verdict.summary().answer.startswith(f"This push removes 1 must-pass case ({IDS[0]})")


def test_run_leaves_removed_cases_out_of_the_baseline():
    # Removing the failing half must not hide that a fifth of the others broke.
    gate = ep.Gate(suites.make_runs(np.tile(np.arange(200) % 2, (10, 1))))
    kept = [f"c{case:05}" for case in range(1, 200, 2)]
    assert (
        gate.run(lambda ids: [int(case[1:]) % 5 > 0 for case in ids], case_ids=kept).decision
        == "regression"
    )


@pytest.mark.parametrize("flag", ["is_edited", "is_removed"])
def test_run_learns_of_suite_changes_from_a_wave(flag):
    gate, changed = ep.Gate(suites.make_runs(np.ones((10, 120)))), set(IDS[::6])
    trial = ep.Trial(None if flag == "is_removed" else False, **{flag: True})
    verdict = gate.run(lambda ids: [trial if case in changed else True for case in ids])
    found = verdict.removed if flag == "is_removed" else verdict.edited
    assert (verdict.decision, verdict.broke) == ("clear", ()) and verdict.waves <= 4
    assert found and set(found) <= changed


def test_verdict_shows_each_broken_case(gate):
    def run_cases(ids):
        return [
            ep.Trial(False, {"tone": True, "facts": False}, "wrong sum", "log.txt")
            if case == IDS[0]
            else True
            for case in ids
        ]

    (case,) = gate.run(run_cases).to_dict()["broken_cases"]
    assert (case["case_id"], case["before"], case["before_count"], case["now"]) == (
        IDS[0],
        1,
        20,
        0,
    )
    assert (case["failed_criteria"], case["message"], case["log_path"]) == (
        ["facts"],
        "wrong sum",
        "log.txt",
    )


def test_summary_prints_no_interval_that_contradicts_the_decision(gate):
    verdict = gate.run(suites.make_harness(np.round(RATE), np.random.default_rng(0)))
    assert verdict.decision == "clear" and verdict.interval.high > verdict.regression
    assert "interval" not in str(verdict) and "ruled out" not in str(verdict)
