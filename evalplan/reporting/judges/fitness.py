"""The text and JSON of one judge's fitness."""

import math
from typing import Any

from evalplan.judges.assessment import Fitness
from evalplan.judges.fitness import Fit, Obstacle, ObstacleCode
from evalplan.judges.systems import SystemComparison
from evalplan.parameters import Scale
from evalplan.reporting.judges.estimates import format_drop, serialize_fields
from evalplan.reporting.registry import serialize

FIT_PHRASES: dict[Fit, str] = {
    "reported number": "fit for the reported number",
    "gate": "fit for a gate, but not for the reported number",
    "smoke test": "fit only for a smoke test",
    "nothing": "not shown to be fit for any use",
}


@serialize.register
def serialize_fitness(fitness: Fitness) -> dict[str, Any]:
    keys = {"youden_index": "seen", "observed_regression": "seen_regression"}
    return serialize_fields(fitness, keys, exclude=("statistics", "confusion", "power_model")) | {
        "obstacle": format_obstacle(fitness.obstacle),
        "obstacle_code": fitness.obstacle.code if fitness.obstacle else None,
        "recommended_use": fitness.recommended_use,
    }


@serialize.register
def serialize_system_comparison(comparison: SystemComparison) -> dict[str, Any]:
    return serialize_fields(comparison, {"is_homogeneous": "alike", "bias_range": "gap"})


def format_fit(judge: str, fitness: Fitness, scale: Scale | None = None) -> str:
    """Return a sentence with the judge's tier and its obstacle to the next one."""
    reason = format_obstacle(fitness.obstacle, scale)
    if math.isnan(fitness.youden_index.value):
        reason = "the reference gives every item the same label, so the judge's errors are unknown"
    return f"{judge} is {FIT_PHRASES[fitness.fit]}{': ' if reason else ''}{reason}."


def format_obstacle(obstacle: Obstacle | None, scale: Scale | None = None) -> str:
    """Return the obstacle as a clause, or "" if there is none."""
    if obstacle is None:
        return ""
    match obstacle.code:
        case ObstacleCode.SYSTEM_BIAS:
            return "it favours some systems over others"
        case ObstacleCode.LOW_YOUDEN_INDEX:
            fraction = f"only {obstacle.observed:.0%}" if obstacle.observed >= 0.01 else "none"
            return f"it may show {fraction} of a real drop, and {obstacle.required:.0%} is required"
        case ObstacleCode.PASS_RATE_SHIFT:
            if scale:
                return f"its mean score may be off by {format_drop(obstacle.observed, scale)}"
            return f"its pass rate may be off by {100 * obstacle.observed:.1f} points"
        case ObstacleCode.LOW_POWER:
            return (
                f"even {obstacle.cases:,} cases catch only {obstacle.observed:.0%} of drops of "
                f"{format_drop(obstacle.drop, scale)}"
            )
