"""Notebook sliders that plan again as the goal changes."""

import html
from typing import Any

lazy import ipywidgets

from evalplan.planning.plan import Plan, plan
from evalplan.plots.plan import cost_curve
from evalplan.plots.style import render_image
from evalplan.reporting.render import render_html

MAX_DROP, DROP_STEP = 0.25, 0.005  # Fractions of the scale. A larger drop is a collapse.
LIMIT_HEADROOM = 1.2  # A limit's slider ends this far above the largest design in the figure.


def explore(first: Plan) -> Any:
    """Return a widget with sliders for the drop, the wait and the budget.

    It needs the `notebooks` extra. A limit that the plan does not have applies once it is moved.

    Args:
        first: The plan to start from.

    Returns:
        The widget. Its `plan` follows the sliders, and so does its `recommendation`: a second
        widget with the advice and the configuration that puts it into effect.

    Example:
        >>> sliders = explore(ep.plan(ep.Config(suite={"cases": 400})))
        >>> sliders.children[0].value = 10
        >>> sliders.plan.config.goal.regression
        0.1
    """

    class Sliders(ipywidgets.VBox):
        def __repr__(self) -> str:
            return "Run this notebook in JupyterLab to get the sliders."

    class RecommendationWidget(ipywidgets.HTML):
        def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
            """Add static copies, for viewers that do not run widgets."""
            advice = widget.plan.advice()
            text = f"{advice!r}\n\n{advice.configuration}"
            copies = {"text/html": self.value, "text/plain": text}
            return super()._repr_mimebundle_(**options) | copies

    sliders, unit = _build_sliders(first), _get_unit(first)
    answer = ipywidgets.HTML()
    figure = ipywidgets.Image(format="png", layout={"max_width": "100%"})
    widget = Sliders([*sliders.values(), answer, figure], layout={"max_width": "40em"})
    widget.recommendation = RecommendationWidget()

    def show_plan(result: Plan) -> None:
        widget.plan, advice = result, result.advice()
        answer.value = render_html(advice.summary())
        figure.value = render_image(lambda ax: cost_curve(result, ax), "png")
        widget.recommendation.value = (
            f"{answer.value}<p>Set these keys in evalplan.toml:</p>"
            f'<pre style="line-height: 1.4">{html.escape(advice.configuration)}</pre>'
        )

    def update_plan(change: dict[str, Any]) -> None:
        key = next(key for key, slider in sliders.items() if slider is change["owner"])
        value = round(change["new"] / (unit if key == "regression" else 1), 6)
        goal = widget.plan.config.goal.replace(**{key: value})
        show_plan(plan(first.config.replace(goal=goal), first.baseline, first.measured))

    for slider in sliders.values():
        slider.observe(update_plan, "value")
    show_plan(first)
    return widget


def _get_unit(first: Plan) -> float:
    """Return the slider's value for a drop of the whole scale."""
    return first.suite.scale.span if first.suite.scale else 100


def _build_sliders(first: Plan) -> dict[str, Any]:
    """Return the sliders by their keys under [goal]. A limit needs a known wait or price."""
    goal, unit, largest = first.config.goal, _get_unit(first), first.curve.iloc[-1]
    name = "Drop in score" if first.suite.scale else "Drop, points"
    max_drop = min(MAX_DROP, first.suite.pass_rate - DROP_STEP)
    sliders = {
        "regression": _build_slider(name, unit * goal.regression, unit * DROP_STEP, unit * max_drop)
    }
    for key, name, column in (
        ("wait_seconds", "Wait, seconds", "seconds"),
        ("dollars_per_week", "Dollars a week", "dollars_per_week"),
    ):
        if largest[column]:
            high = LIMIT_HEADROOM * float(largest[column])
            step = 1 if high >= 20 else high / 100
            sliders[key] = _build_slider(name, float(getattr(goal, key) or high), step, high)
    return sliders


def _build_slider(name: str, value: float, step: float, high: float) -> Any:
    return ipywidgets.FloatSlider(
        value,
        min=min(step, value),
        max=max(high, value),
        step=step,
        readout_format=",.0f" if step >= 1 else ".3g",
        description=name,
        continuous_update=False,
        style={"description_width": "9em"},
        layout={"width": "min(95%, 36em)"},
    )
