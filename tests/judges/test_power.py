"""Predicted power against pushes that are simulated answer by answer."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import evalplan as ep
from evalplan.judges.joint_counts import JointConfusionCounts, count_joint_outcomes
from evalplan.judges.noise import JudgeNoise
from evalplan.judges.power import JudgedPowerModel, PowerSetting
from evalplan.stats.confusion import SamplingDesign

CASE_COUNT, PUSH_COUNT = 150, 6000
SETTING = PowerSetting(
    cases=400, pass_rate=0.85, flip_rate=0.08, regression=0.08, alpha=0.05, power=0.8
)


def simulate_verdicts(rng, drop, shape, repeat_rate):
    """Return the reference's, the expensive judge's and the cheap judge's verdicts on two runs.

    A judge repeats its verdict on an unchanged case with probability `repeat_rate`.
    """
    transitions = rng.choice(4, shape, p=[0.11, 0.04, 0.04 + drop, 0.81 - drop])
    reference = np.array(np.divmod(transitions, 2))
    noise = rng.random((2, 2, *shape))
    is_repeated = (reference[0] == reference[1]) & (rng.random(shape) < repeat_rate)
    noise[:, 1] = np.where(is_repeated, noise[:, 0], noise[:, 1])
    expensive = noise[0] < np.where(reference, 0.98, 0.1)
    cheap = noise[1] < np.where(reference, 0.95, 0.25)
    return reference, expensive.astype(int), cheap.astype(int)


def simulate_counts(rng, repeat_rate=0, *, has_yardstick=True, has_cases=False, n=30_000):
    reference, expensive, cheap = map(np.ravel, simulate_verdicts(rng, 0.08, (n,), repeat_rate))
    return count_joint_outcomes(
        reference,
        cheap,
        SamplingDesign(np.ones(2 * n)),
        yardstick=expensive if has_yardstick else "reference",
        cases=np.tile(np.arange(n), 2) if has_cases else None,
    )


def compute_rejection_rate(changes):
    """Return the fraction of pushes on which McNemar's exact test rejects at 5%."""
    broke, changed = (changes > 0).sum(axis=1), (changes != 0).sum(axis=1)
    return np.mean(stats.binom.sf(broke - 1, changed, 0.5) <= 0.05)


def simulate_power(repeat_rate, *, has_cases=False, errors_repeat=False):
    """Return a model on the expensive judge's scale, and the power of one and of two stages."""
    rng = np.random.default_rng(0)
    _, expensive, cheap = simulate_verdicts(rng, 0.1, (PUSH_COUNT, CASE_COUNT), repeat_rate)
    expensive, cheap = expensive[0] - expensive[1], cheap[0] - cheap[1]
    drop = expensive.mean()
    setting = replace(SETTING, regression=drop, flip_rate=np.abs(expensive).mean() - drop)
    counts = simulate_counts(rng, repeat_rate, has_cases=has_cases)
    model = JudgedPowerModel.from_setting(JudgeNoise(counts, errors_repeat=errors_repeat), setting)
    return model, compute_rejection_rate(cheap), compute_rejection_rate(expensive * (cheap != 0))


@pytest.mark.parametrize(
    ("repeat_rate", "options"), [(1, {"errors_repeat": True}), (0.5, {"has_cases": True})]
)
def test_estimate_power_matches_simulation_with_known_repetition(repeat_rate, options):
    model, one_stage, two_stages = simulate_power(repeat_rate, **options)
    assert model.estimate_power(CASE_COUNT) == pytest.approx(one_stage, abs=0.02)
    model = model.with_noise(is_two_stage=True)
    assert model.estimate_power(CASE_COUNT) == pytest.approx(two_stages, abs=0.02)


def test_estimate_power_assumes_worse_case_with_unknown_repetition():
    model, one_stage, two_stages = simulate_power(0)
    assert model.estimate_power(CASE_COUNT) == pytest.approx(one_stage, abs=0.02)
    # Unlike one stage, two stages have less power if errors repeat.
    model = model.with_noise(is_two_stage=True)
    worst_case = model.with_noise(errors_repeat=True).estimate_power(CASE_COUNT)
    assert model.estimate_power(CASE_COUNT) == pytest.approx(worst_case)
    assert worst_case < two_stages


def test_estimate_power_matches_simulation_on_reference_scale():
    rng = np.random.default_rng(1)
    _, _, cheap = simulate_verdicts(rng, 0.08, (PUSH_COUNT, CASE_COUNT), 0)
    model = JudgedPowerModel.from_setting(
        JudgeNoise(simulate_counts(rng, has_yardstick=False)), SETTING
    )
    expected = compute_rejection_rate(cheap[0] - cheap[1])
    assert model.estimate_power(CASE_COUNT) == pytest.approx(expected, abs=0.02)


def test_judged_power_model_equals_paired_power_for_yardstick():
    counts = JointConfusionCounts(yardstick="itself", bad=[81, 0, 0, 9], good=[9, 0, 0, 501])
    model = JudgedPowerModel.from_setting(JudgeNoise(counts), SETTING)
    assert model.compute_power([80, 200], 0.08) == pytest.approx(
        ep.paired_power([80, 200], 0.08, 0.08)
    )
    assert model.required_trial_count == ep.required_cases(0.08, 0.08)
    assert model.solve_regression(80) == pytest.approx(ep.detectable_regression(80, 0.08), abs=5e-4)


def test_count_joint_outcomes_counts_identical_cluster_once():
    (reference, _), _, (cheap, _) = simulate_verdicts(np.random.default_rng(5), 0, (400,), 0)
    design = SamplingDesign(np.ones(2000), np.arange(2000) // 5)
    counts = count_joint_outcomes(reference.repeat(5), cheap.repeat(5), design)
    assert (sum(counts.bad), sum(counts.good)) == pytest.approx(np.bincount(reference), rel=0.2)


def test_estimate_power_averages_over_posterior_of_error_rates():
    def compute_known_power(false_pass_rate, true_pass_rate):
        rates = np.array([false_pass_rate, true_pass_rate])
        transitions = [[0.11, 0.04], [0.12, 0.73]]
        broke, fixed = rates @ transitions @ (1 - rates), (1 - rates) @ transitions @ rates
        return ep.paired_power(400, max(broke - fixed, 0), 2 * fixed)

    def build_model(factor):
        bad, good = (factor * np.array([[8, 2, 0, 0], [0, 0, 2, 48]])).tolist()
        counts = JointConfusionCounts(yardstick="reference", bad=bad, good=good)
        return JudgedPowerModel.from_setting(JudgeNoise(counts), SETTING)

    posterior = np.random.default_rng(4).beta([2.5, 48.5], [8.5, 2.5], (1000, 2))
    powers = [compute_known_power(*rates) for rates in posterior]
    assert build_model(1).estimate_power(400) == pytest.approx(np.mean(powers), abs=0.02)
    expected_interval = np.quantile(powers, [0.025, 0.975])
    assert build_model(1).estimate_power_interval(400) == pytest.approx(expected_interval, abs=0.04)
    expected = compute_known_power(0.2, 0.96)
    assert build_model(100).estimate_power(400) == pytest.approx(expected, abs=0.01)
    assert expected > np.mean(powers) + 0.05
