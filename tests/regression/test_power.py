"""The power model, against the subsets and the test that it describes."""

import numpy as np
import pytest
import suites
from suites import assert_error_rate

import evalplan as ep
from evalplan.parameters import Parameters
from evalplan.regression.power import McNemarPowerModel, StratifiedPowerModel
from evalplan.stats.distributions import bin_scores, compute_variance
from evalplan.stats.score_test import StratifiedSample


def fit_model(values, scale=None, **parameters):
    main = ep.baseline(suites.make_runs(values, scale=scale))
    return StratifiedPowerModel.from_baseline(main, Parameters(**parameters))


def simulate_samples(model, trial_count, means, rng):
    """Return one subset's sample for each row of true case means."""
    design, main = model.design, model.design.baseline
    case = design.draw_cases(trial_count, rng, len(means))
    repeats, means = (
        design.allocate_repeats(trial_count)[case],
        np.take_along_axis(means, case, axis=1),
    )
    counts = 0
    for repeat in range(repeats.max()):
        scores = (
            (suites.draw_scores(means, rng) - 1) / 4
            if main.scale
            else rng.random(means.shape) < means
        )
        counts += bin_scores(scores, main.level_counts.shape[1]) * (repeat < repeats)[..., None]
    weights = design.compute_weights(trial_count)[case]
    return StratifiedSample.from_cases(
        model.strata, model.label[case], weights, main.case_means[case], counts
    )


@pytest.mark.parametrize(
    ("cases", "flaky", "runs"), [(400, 0, 30), (400, 0.12, 1), (400, 0.4, 30), (70, 0.3, 10)]
)
def test_required_trial_count_keeps_the_bounds(cases, flaky, runs):
    rng, rate = np.random.default_rng(1), suites.draw_rates(cases=cases, flaky=flaky)
    errors = {(0, "random"): [], (0, "heavy"): [], (0.08, "thin"): [], (0.08, "stable"): []}
    for seed in range(16):
        model = fit_model(
            suites.draw_runs(rate, runs, seed), flip_rate=(2 * rate * (1 - rate)).mean()
        )
        for (drop, shape), observed in errors.items():
            means = np.array([suites.apply_push(rate, shape, drop, rng) for _ in range(100)])
            p_value = simulate_samples(
                model, model.required_trial_count, means, rng
            ).compute_p_value()
            observed.extend((p_value <= 0.05) != bool(drop))
    for (drop, _), observed in errors.items():
        assert_error_rate(observed, 0.2 if drop else 0.05)


@pytest.mark.parametrize(
    ("cases", "flaky", "trial_count"),
    [(400, 0, 60), (400, 0.12, 100), (400, 0.4, 150), (70, 0.3, 200)],
)
def test_estimate_power_matches_simulation(cases, flaky, trial_count):
    rng = np.random.default_rng(2)
    model = fit_model(suites.draw_runs(suites.draw_rates(cases=cases, flaky=flaky), 30))
    rate, powers = model.design.baseline.estimate_case_pmf(0.04)[:, 1], []
    fixes = 0.02 * (1 - rate) / (1 - rate.mean())
    for exposed in (rate, rate * (rate > 0.95)):
        means = np.tile(rate + fixes - 0.10 * exposed / exposed.mean(), (3000, 1))
        powers.append(
            np.mean(simulate_samples(model, trial_count, means, rng).compute_p_value() <= 0.05)
        )
    assert -0.02 < min(powers) - model.estimate_power(trial_count) < 0.07


def test_score_test_keeps_the_bounds_for_scores():
    rng, errors = np.random.default_rng(0), {"alarm": [], "clear": []}
    mean = rng.beta(5, 1.2, 90)
    for _ in range(8):
        model = fit_model(suites.draw_scores(np.tile(mean, (20, 1)), rng), (1, 5), regression=0.05)
        for index, (name, drop) in enumerate((("alarm", 0), ("clear", 0.05))):
            means = np.array([suites.apply_push(mean, "masked", drop, rng) for _ in range(200)])
            errors[name].extend(
                simulate_samples(model, 60, means, rng).test(model.parameters)[index]
            )
    assert_error_rate(errors["alarm"], 0.05)
    assert_error_rate(errors["clear"], 0.2)


def test_weighted_subset_is_unbiased():
    rng, rate = np.random.default_rng(0), suites.draw_rates()
    model = fit_model(suites.draw_runs(rate, 3))
    lower = suites.apply_push(rate, "flaky", 0.08, rng)
    drops = simulate_samples(model, 80, np.tile(lower, (4000, 1)), rng).drop
    assert drops.mean() == pytest.approx(model.mean_score - lower.mean(), abs=0.002)


@pytest.mark.parametrize(("cases", "runs", "failures"), [(50, 2, 0.7), (50, 2, 5), (400, 3, 2)])
def test_score_test_allows_for_a_baseline_with_too_few_failures(cases, runs, failures):
    rng, rate, alarms = np.random.default_rng(0), np.full(cases, 1 - failures / cases / runs), []
    for seed in range(80):
        model = fit_model(suites.draw_runs(rate, runs, seed))
        alarms.extend(
            simulate_samples(model, cases, np.tile(rate, (20, 1)), rng).compute_p_value() <= 0.05
        )
    assert_error_rate(alarms, 0.05)


def test_score_test_allows_for_run_variance():
    rng, alarms, powers = np.random.default_rng(0), [], []

    def draw_means(count, mean=0.8):
        return rng.normal(mean, 0.04, (count, 1)) + np.zeros(400)

    for _ in range(32):
        model = fit_model((rng.random((30, 400)) < draw_means(30)) * 1.0)
        alarms.extend(simulate_samples(model, 400, draw_means(50), rng).compute_p_value() <= 0.05)
        p_value = simulate_samples(model, 400, draw_means(50, 0.72), rng).compute_p_value()
        powers.append((model.estimate_power(400), np.mean(p_value <= 0.05)))
    assert_error_rate(alarms, 0.05)
    assert np.subtract(*np.mean(powers, axis=0)) == pytest.approx(0, abs=0.06)


def test_estimate_power_needs_a_failure_in_the_sample():
    main = ep.baseline(suites.make_runs(np.ones((30, 400)), 1))
    model = StratifiedPowerModel.from_baseline(main, Parameters())
    assert model.required_trial_count in range(20, 26)  # 0.92 ** 19 is still above 0.2.
    assert model.estimate_power(3) == pytest.approx(1 - 0.92**3, abs=0.02)


def test_power_falls_smoothly_with_one_low_run():
    powers = []
    for passes in range(240, 198, -2):
        verdicts = np.random.default_rng(0).permuted(
            np.arange(300) < np.c_[[240, 240, 240, 240, passes]], axis=1
        )
        main = ep.baseline(suites.make_runs(verdicts * 1.0), screening=False)
        powers.append(
            float(StratifiedPowerModel.from_baseline(main, Parameters()).compute_power(300, 0.08))
        )
    # A threshold on the run's level would put most of the fall into one step.
    total_fall = powers[0] - powers[-1]
    assert total_fall > 0.1 and np.abs(np.diff(powers)).max() < total_fall / 4


def test_solve_regression_inverts_compute_power():
    for model in (
        fit_model(suites.draw_runs(suites.draw_rates(), 10)),
        McNemarPowerModel(Parameters(), 400, 0.85),
    ):
        drops = model.solve_regression([1, 80, 400])
        assert np.isnan(drops[0]) or drops[0] > 0.5
        assert model.compute_power([80, 400], drops[1:]) == pytest.approx(0.8, abs=0.003)


def test_add_judge_noise_matches_a_noisy_history():
    rate = suites.draw_rates()
    clean = fit_model(suites.draw_runs(rate, 30))
    noisy = fit_model(suites.draw_runs(0.8 * rate + 0.2 * rate.mean(), 30))
    extra = noisy.design.baseline.flip_rate - clean.design.baseline.flip_rate
    extra -= 2 * clean.parameters.churn * (1 - 0.8**2)  # The flips of churn that the judge hides.
    assert clean.add_judge_noise(0).compute_power(150, 0.08) == pytest.approx(
        clean.compute_power(150, 0.08)
    )
    transformed, expected = clean.add_judge_noise(extra).strata, noisy.strata
    variances = [each.weights @ compute_variance(each.pmf) for each in (transformed, expected)]
    assert variances[0] == pytest.approx(variances[1], rel=0.05)
    assert transformed.baseline_variance == pytest.approx(expected.baseline_variance, rel=0.01)
