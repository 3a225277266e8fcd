import time
from collections import Counter
from decimal import Decimal

import numpy as np
import pytest
import suites
from scipy import stats
from suites import MIN_PUSH_COUNT, assert_error_rate
from threadpoolctl import threadpool_limits

import evalplan as ep
from evalplan.regression.outcomes import UndecidedReason

RATE = suites.draw_rates()
HISTORY = suites.make_runs(suites.draw_runs(RATE, 30))
SMALL_RATE = suites.draw_rates(3, cases=70, flaky=0.3)
HARMFUL_SHAPES = ("thin", "block", "stable", "flaky", "masked")


@pytest.fixture(scope="module")
def gate():
    return ep.Gate(HISTORY, dollars_per_case=Decimal("0.01"))


def replay_pushes(gates, rate, shapes, drop, count=MIN_PUSH_COUNT, **options):
    """Return the verdicts on pushes that cycle through `gates` and `shapes`."""
    rng, verdicts = np.random.default_rng(1), []
    for seed in range(count):
        gate, shape = gates[seed // len(shapes) % len(gates)], shapes[seed % len(shapes)]
        run_cases = suites.make_harness(suites.apply_push(rate, shape, drop, rng), rng, gate.scale)
        verdicts.append(gate.run(run_cases, seed, **options))
    return verdicts


def assert_error_bounds(gates, rate):
    """Check the shapes that are nearest to the bounds: no change, and a thin drop."""
    parameters = gates[0].parameters
    unchanged = replay_pushes(gates, rate, ["random"], 0)
    harmful = replay_pushes(gates, rate, ["thin"], parameters.regression)
    assert_error_rate([verdict.decision != "clear" for verdict in unchanged], parameters.alpha)
    assert_error_rate([each.decision != "regression" for each in harmful], 1 - parameters.power)
    assert np.mean([verdict.waves for verdict in unchanged]) <= 3
    assert max(verdict.waves for verdict in harmful) <= 8
    return unchanged


@pytest.mark.parametrize("shape", HARMFUL_SHAPES)
def test_run_has_the_power_for_each_shape(gate, shape):
    verdicts = replay_pushes([gate], RATE, [shape], 0.08)
    assert_error_rate([verdict.decision != "regression" for verdict in verdicts], 0.2)


@pytest.mark.parametrize("shape", ["random", "masked", "heavy"])
def test_run_keeps_alpha_with_any_churn(gate, shape):
    verdicts = replay_pushes([gate], RATE, [shape], 0)
    assert_error_rate([verdict.decision == "regression" for verdict in verdicts], 0.05)


@pytest.mark.slow
def test_run_keeps_the_bounds_when_fixes_and_breaks_fill_separate_groups():
    """Such pushes are far from every calibrated scenario, so the z-test must decide them."""
    rate = np.repeat([0.02, 0.25, 0.5, 0.8, 0.99], 40)
    gate = ep.Gate(suites.make_runs(suites.draw_runs(rate, 60)))
    for change, is_harmful in (([0.6, 0, -0.5, 0, -0.1], False), ([0, 0.6, 0, -0.8, -0.2], True)):
        rng = np.random.default_rng(1)
        run_cases = suites.make_harness(rate + np.repeat(change, 40), rng, None)
        alarms = [
            gate.run(run_cases, seed).decision == "regression" for seed in range(MIN_PUSH_COUNT)
        ]
        assert_error_rate([alarm != is_harmful for alarm in alarms], 0.2 if is_harmful else 0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "options"),
    [
        ({"flaky": 0, "failing": 0}, {}),
        ({"cases": 600}, {"regression": 0.12, "alpha": 0.01, "power": 0.95}),
        ({}, {"alpha": 0.3, "power": 0.6, "concurrency": 16}),
        ({}, {"max_waves": 2}),
    ],
)
def test_run_keeps_the_bounds_for_other_parameters(suite, options):
    rate = suites.draw_rates(1, **suite)
    gate = ep.Gate(suites.make_runs(suites.draw_runs(rate, 30)), **options)
    assert gate.outlook.alpha == options.get("alpha", 0.05)
    assert_error_bounds([gate], rate)


@pytest.mark.slow
def test_run_repeats_cases_of_a_small_suite_and_keeps_the_bounds():
    histories = [suites.make_runs(suites.draw_runs(SMALL_RATE, 30, seed)) for seed in range(4)]
    gates = [ep.Gate(history) for history in histories]
    assert all(gate.outlook.is_attainable for gate in gates)
    assert not ep.Gate(histories[0], max_repeats=1).outlook.is_attainable
    longest = max(assert_error_bounds(gates, SMALL_RATE), key=lambda verdict: verdict.trial_count)
    assert longest.trial_count > longest.cases_run == 70


@pytest.mark.slow
def test_run_keeps_the_bounds_for_scores():
    rng = np.random.default_rng(0)
    mean = rng.beta(5, 1.2, 90)
    scores = suites.draw_scores(np.tile(mean, (30, 1)), rng)
    gate = ep.Gate(suites.make_runs(scores, scale=(1, 5)), 0.05)
    assert_error_bounds([gate], mean)
    collapses = replay_pushes([gate], mean, ["random", "masked"], 0.05)
    assert_error_rate([verdict.decision != "regression" for verdict in collapses], 0.2)
    assert collapses[0].to_dict()["score_drop"] == pytest.approx(4 * collapses[0].drop)


def test_gate_needs_fewer_trials_for_scores_than_for_their_verdicts():
    rng = np.random.default_rng(0)
    mean = np.full((20, 150), 0.7)
    scores = ep.Gate(suites.make_runs(suites.draw_scores(mean, rng), scale=(1, 5)))
    verdicts = ep.Gate(suites.make_runs((rng.random(mean.shape) < mean) * 1.0))
    trial_counts = [each.outlook.compute_mean("trial_count") for each in (scores, verdicts)]
    assert trial_counts[0] < trial_counts[1] / 3


@pytest.mark.slow
def test_run_minimizes_dollars_without_a_blind_spot():
    rate, price = np.full(200, 0.7), np.repeat([0.01, 0.25], [170, 30])
    table = suites.make_table(suites.draw_runs(rate, 30))
    aware = ep.Gate(ep.read_runs(table.assign(dollars=np.tile(price, 30))), 0.1)
    unaware = ep.Gate(ep.read_runs(table), 0.1)
    spent = np.mean(
        [float(each.dollars) for each in replay_pushes([aware], rate, ["random"], 0, 300)]
    )
    trial_count = np.mean(
        [each.trial_count for each in replay_pushes([unaware], rate, ["random"], 0, 300)]
    )
    assert spent < 0.85 * trial_count * price.mean()
    broken = rate - suites.allocate_change(rate, 0.1, np.arange(200)[::-1])
    verdicts = replay_pushes([aware], broken, ["random"], 0)
    assert_error_rate([verdict.decision != "regression" for verdict in verdicts], 0.2)


def test_run_spends_max_dollars_at_the_recorded_prices():
    price = np.random.default_rng(0).choice([0.01, 0.1], 400)
    table = suites.make_table(suites.draw_runs(RATE, 5)).assign(dollars=np.tile(price, 5))
    requested = []
    verdict = ep.Gate(ep.read_runs(table), dollars_per_case=9).run(
        lambda ids: requested.extend(ids) or [True] * len(ids), max_dollars=0.5
    )
    assert float(verdict.dollars) == pytest.approx(sum(price[int(case[1:])] for case in requested))
    assert Decimal("0.4") < verdict.dollars <= Decimal("0.5")
    assert float(verdict.suite_dollars) == pytest.approx(price.sum())


@pytest.mark.slow
def test_run_keeps_the_bounds_on_messy_histories():
    rng, gates = np.random.default_rng(0), []
    for kind in range(4):
        runs = suites.draw_runs(RATE, 30, 10 + kind)
        if kind == 0:
            runs[[5, 17, 29]] *= rng.random((3, 400)) < [[0], [0.5], [0.3]]
        elif kind == 1:
            runs[:24] = suites.draw_runs(suites.apply_push(RATE, "random", 0.06, rng), 24)
        elif kind == 2:
            runs[[9, 28], 150:] = -1
        else:
            runs[:28, rng.random(400) < 0.2] = -1
        gates.append(ep.Gate(suites.make_runs(runs)))
    assert_error_bounds(gates, RATE)


@pytest.mark.slow
def test_run_keeps_the_bounds_with_one_run():
    gates = [ep.Gate(suites.make_runs(suites.draw_runs(RATE, 1, seed))) for seed in range(10)]
    assert all(each.trial_count == each.cases_run for each in assert_error_bounds(gates, RATE))


@pytest.mark.slow
def test_run_allows_for_the_error_of_the_baseline():
    gate = ep.Gate(suites.make_runs(suites.draw_runs(np.full(300, 0.6), 2)), 0.13, screening=False)
    rng = np.random.default_rng(0)
    # Every pass rate of main that could have given these 600 verdicts.
    means = rng.normal(gate.baseline.mean_score, np.sqrt(0.6 * 0.4 / 600), MIN_PUSH_COUNT)
    for drop, bound in ((0, 0.05), (0.13, 0.2)):
        harnesses = (suites.make_harness(np.full(300, mean - drop), rng) for mean in means)
        decisions = [gate.run(harness, seed).decision for seed, harness in enumerate(harnesses)]
        assert_error_rate([(each == "regression") != bool(drop) for each in decisions], bound)


@pytest.mark.slow
@pytest.mark.parametrize(("cases", "runs", "failures"), [(50, 2, 0.7), (100, 2, 2)])
def test_run_allows_for_a_baseline_with_too_few_failures(cases, runs, failures):
    rate, gates, by_record = np.full(cases, 1 - failures / cases / runs), [], {}
    for seed in range(100):
        verdicts = suites.draw_runs(rate, runs, seed)
        if (record := tuple(sorted(verdicts.sum(axis=0)))) not in by_record:
            by_record[record] = ep.Gate(suites.make_runs(verdicts))
        gates.append(by_record[record])
    verdicts = replay_pushes(gates, rate, ["random"], 0)
    assert_error_rate([verdict.decision == "regression" for verdict in verdicts], 0.05)


@pytest.mark.slow
def test_outlook_predicts_the_trials(gate):
    kinds = [(["random"], 0, 900), (["masked"], 0, 450), (["thin"], 0.08, 150)]
    trials = [each.trial_count for kind in kinds for each in replay_pushes([gate], RATE, *kind)]
    assert np.mean(trials) == pytest.approx(gate.outlook.compute_mean("trial_count"), rel=0.12)
    assert np.mean(trials) < ep.required_cases(0.08, gate.baseline.flip_rate + 0.04) / 3.8
    assert np.mean(np.array(trials) <= gate.outlook.compute_quantile("trial_count")) > 0.93


def test_gate_uses_flip_rate_where_the_history_has_no_repeats():
    history = suites.make_runs(suites.draw_runs(RATE, 1))
    steady, flaky = (ep.Gate(history, flip_rate=each).outlook for each in (0.01, 0.15))
    assert flaky.compute_mean("trial_count") > 1.5 * steady.compute_mean("trial_count")


def test_outlook_says_how_many_runs_a_short_history_needs():
    rate = np.full(100, 0.6)
    gate = ep.Gate(suites.make_runs(suites.draw_runs(rate, 2)), screening=False)
    outlook = gate.outlook
    assert not outlook.is_attainable
    assert outlook.power == gate.model.estimate_power(gate.model.useful_trial_count)
    assert gate.run(lambda ids: [True] * len(ids)).power == outlook.power
    longer = suites.make_runs(suites.draw_runs(rate, 3 + outlook.added_runs))
    assert ep.Gate(longer).outlook.is_attainable


@pytest.mark.slow
@pytest.mark.parametrize(
    ("timing", "max_waves"),
    [
        ({"startup_seconds": 4, "seconds_per_trial": 1 / 400}, 2),
        ({"startup_seconds": 4, "seconds_per_trial": 0.01, "wait_seconds": 6}, 1),
        ({"startup_seconds": 4, "seconds_per_trial": 0.02}, 4),
    ],
)
def test_gate_limits_waves_by_the_startup_time(timing, max_waves):
    gate = ep.Gate(HISTORY, **timing)
    assert (
        max(each.waves for each in replay_pushes([gate], RATE, ["masked"], 0.04, 60)) == max_waves
    )


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "drop"), [("masked", 0), ("thin", 0.04), ("random", 0.3)])
def test_interval_covers_after_stopping(gate, shape, drop):
    intervals = [verdict.interval for verdict in replay_pushes([gate], RATE, [shape], drop, 100)]
    assert sum(low <= drop <= high for low, high in intervals) >= 95
    assert np.mean([high - low for low, high in intervals]) < 0.6


@pytest.mark.slow
def test_interval_spends_less_error_in_later_waves():
    rate = np.full(400, 0.9)
    gate = ep.Gate(suites.make_runs(np.add.outer(range(30), range(400)) % 10 > 0))
    verdicts = {each.waves: each for each in replay_pushes([gate], rate, ["thin"], 0.05, 100)}
    assert len(verdicts) > 2
    for wave, verdict in verdicts.items():
        passes = round(verdict.cases["now"] @ verdict.cases["trial_count"])
        wilson = stats.binomtest(passes, verdict.trial_count).proportion_ci(
            1 - 0.05 / (wave * (wave + 1)), "wilsoncc"
        )
        assert verdict.interval.high == pytest.approx(0.9 - wilson.low, abs=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("budget", [{"max_cases": 12}, {"max_dollars": 0.129}])
def test_run_is_never_clear_within_a_small_budget(gate, budget):
    verdicts = replay_pushes([gate], RATE, ["random"], 0, 200, **budget)
    assert {verdict.trial_count for verdict in verdicts} == {12}
    assert {verdict.reason for verdict in verdicts} <= {UndecidedReason.BUDGET_EXHAUSTED, None}
    assert "clear" not in {verdict.decision for verdict in verdicts}


@pytest.mark.slow
@pytest.mark.parametrize("max_cases", [0, 2, 45])
def test_run_keeps_alpha_within_a_budget(gate, max_cases):
    verdicts = replay_pushes([gate], RATE, ["random", "masked"], 0, max_cases=max_cases)
    assert max(verdict.trial_count for verdict in verdicts) == max_cases
    assert_error_rate([verdict.decision == "regression" for verdict in verdicts], 0.05)


def test_run_stops_at_max_seconds(gate):
    def run_slowly(ids):
        time.sleep(0.05)
        return [None, None] + [RATE[int(case[1:])] > 0.5 for case in ids[2:]]

    def time_out(ids):
        raise TimeoutError

    verdict = gate.run(run_slowly, max_seconds=0.03)
    assert (verdict.reason, verdict.waves) == (UndecidedReason.TIMEOUT, 1)
    assert gate.run(time_out, max_seconds=5).reason is UndecidedReason.TIMEOUT
    with pytest.raises(TimeoutError):
        gate.run(time_out)


@pytest.mark.slow
def test_run_does_not_clear_failures_that_come_back_as_missing(gate):
    rng, decisions = np.random.default_rng(0), []
    for seed in range(MIN_PUSH_COUNT):
        is_lost = suites.apply_push(RATE, "stable", 0.08, rng) < RATE
        rate = np.where(is_lost, np.nan, RATE)

        def run_cases(ids, rate=rate):
            means = rate[[int(case[1:]) for case in ids]]
            return np.where(np.isnan(means), np.nan, rng.random(len(ids)) < means).tolist()

        decisions.append(gate.run(run_cases, seed).decision)
    assert_error_rate([each == "clear" for each in decisions], 0.2)
    assert_error_rate([each == "regression" for each in decisions], 0.05)


def test_run_stops_after_one_wave_without_scores(gate):
    verdict = gate.run(lambda ids: [None] * len(ids))
    assert (verdict.reason, verdict.waves) == (UndecidedReason.MISSING_SCORES, 1)
    assert verdict.missing == verdict.trial_count and verdict.to_dict()["drop"] is None


def test_run_requests_a_missing_score_once_more(gate):
    requested = Counter()

    def run_cases(ids):
        requested.update(ids)
        is_lost = [
            index < 3 and requested[case] == 1 and len(requested) == len(ids)
            for index, case in enumerate(ids)
        ]
        return [
            None if lost else RATE[int(case[1:])] > 0.5
            for case, lost in zip(ids, is_lost, strict=True)
        ]

    verdict = gate.run(run_cases)
    assert (verdict.decision, verdict.missing) == ("clear", 0)
    assert verdict.trial_count == requested.total() == verdict.cases_run + 3


def test_run_uses_every_repeat_that_is_returned(gate):
    def run_cases(ids):
        return [[RATE[int(case[1:])] > 0.5, False, False] for case in ids]

    verdict = gate.run(run_cases)
    assert (verdict.decision, verdict.trial_count) == ("regression", 3 * verdict.cases_run)


def test_run_fills_waves_to_the_concurrency():
    gate, waves, rng = ep.Gate(HISTORY, concurrency=12, max_waves=4), [], np.random.default_rng(0)
    for seed in range(10):
        run_cases = suites.make_harness(suites.apply_push(RATE, "heavy", 0.04, rng), rng)
        assert (
            gate.run(lambda ids, run=run_cases: waves.append(len(ids)) or run(ids), seed).waves <= 4
        )
    assert len(waves) > 10 and all(size % 12 == 0 for size in waves)


def test_run_is_determined_by_the_seed(gate):
    first, again, other = (
        gate.run(lambda ids: [False] * len(ids), seed) for seed in ("a1", "a1", "b2")
    )
    assert first.broke == again.broke != other.broke
    assert first.decision == "regression" and first.suite_dollars == 4


def test_gate_does_not_depend_on_the_thread_count():
    endings = []
    for thread_count in (1, 3):
        with threadpool_limits(thread_count):
            endings.append(ep.Gate(HISTORY).outlook.endings)
    assert endings[0].equals(endings[1])


@pytest.mark.parametrize(
    ("run_cases", "cause"),
    [
        (lambda ids: [True], "1 results for"),
        (lambda ids: ["fail"] * len(ids), "'fail'"),
        (lambda ids: [4.5] * len(ids), "`scale`"),
        (lambda ids: None, "NoneType"),
        (dict.fromkeys, "dict"),
    ],
)
def test_run_refuses_invalid_verdicts(gate, run_cases, cause):
    with pytest.raises(ep.InputError, match=cause):
        gate.run(run_cases)


@pytest.mark.parametrize("score", [True, 0.8, 6])
def test_run_refuses_scores_off_the_scale(score):
    gate = ep.Gate(suites.make_runs(np.full((3, 20), 4.0), scale=(1, 5)), max_waves=1)
    with pytest.raises(ep.InputError, match="not a score from 1 to 5"):
        gate.run(lambda ids: [score] * len(ids))
