"""The reports carry the result's numbers, and each reason code has its own text."""

import numpy as np
import pandas as pd
import pytest

import evalplan as ep
from evalplan.judges.drift import Drift, DriftAction
from evalplan.judges.fitness import Obstacle, ObstacleCode
from evalplan.judges.staleness import ConfigChange, ConfigChangeCode
from evalplan.reporting.judges.agreement import build_group_tables
from evalplan.reporting.judges.estimates import format_coefficient, format_signed_points
from evalplan.reporting.judges.fitness import format_obstacle
from evalplan.reporting.judges.staleness import format_config_changes


def test_summarize_calibration_answers_with_gate_size_and_price():
    result = ep.calibrate(config=ep.load_config(ep.example_path()))
    small = result.fitness["small"]
    assert f"{small.cases_needed} cases (${small.dollars_needed:.4f}" in result.recommendation
    (option,) = [each for each in result.options if each.design == "cheap judge"]
    assert small.cases_needed == option.trial_count
    assert float(small.dollars_needed) == pytest.approx(float(option.dollars_per_push))
    assert f"${result.comparison.candidate.dollars_per_week:.2f} a week" in result.summary().answer


def test_summarize_calibration_names_biased_system_and_ignored_column():
    cells = np.repeat(np.tile(np.arange(4), 2), [190, 10, 10, 790, 130, 70, 0, 800])
    systems = np.repeat(["first", "second"], 1000)
    labels = pd.DataFrame(
        {"human": cells // 2, "model": cells % 2, "system": systems, "tokens": 90}
    )
    notes = " ".join(ep.calibrate(labels).summary().notes)
    assert "second over first by 7 points" in notes
    assert "tokens" in notes


def test_summarize_agreement_explains_undefined_kappa():
    assert "all 6 items the same label" in ep.agreement([1] * 6, [1] * 6).summary().answer


def test_build_group_tables_keeps_lowest_kappas():
    counts = [95, 5, 5, 395, 4, 36, 2, 58, 0, 1, 0, 9]
    groups, cells = np.divmod(np.repeat(np.arange(12), counts), 4)
    categories = pd.Series(np.array(["tone", "legal", "rare"])[groups], name="category")
    (table,) = build_group_tables(ep.agreement(cells % 2, cells // 2, by=categories), max_rows=2)
    assert table.rows == [
        ("rare", "0.00", "0% of 1", "100% of 9"),
        ("legal", "0.08", "10% of 40", "97% of 60"),
    ]


def test_format_obstacle_distinguishes_codes():
    texts = {format_obstacle(Obstacle(code)) for code in ObstacleCode}
    assert len(texts - {"", None}) == len(ObstacleCode)


def test_format_config_changes_distinguishes_codes():
    texts = {format_config_changes([ConfigChange(code, "a", "b")]) for code in ConfigChangeCode}
    assert len(texts) == len(ConfigChangeCode)


def test_drift_recommendation_distinguishes_actions(monkeypatch):
    verdicts = np.repeat([0, 1], [9, 91])
    result, texts = ep.drift(verdicts, verdicts, verdicts), set()
    for action in DriftAction:
        monkeypatch.setattr(Drift, "action", action)
        texts.add(result.recommendation)
    assert len(texts) == len(DriftAction)


@pytest.mark.parametrize(
    ("format_value", "expected"), [(format_coefficient, "0.00"), (format_signed_points, "+0.0")]
)
def test_format_omits_sign_of_negative_zero(format_value, expected):
    assert format_value(-1e-9) == expected
