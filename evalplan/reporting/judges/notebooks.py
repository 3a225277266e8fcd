"""The sections of the judge notebooks. Each describes its result, or says what it lacks."""

from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from markupsafe import Markup

from evalplan.bundle import example_path
from evalplan.config import Config, load_config
from evalplan.errors import InputError, format_list
from evalplan.judges.agreement import Agreement
from evalplan.judges.calibration import Calibration
from evalplan.judges.drift import Drift
from evalplan.judges.fitness import GATE_FITS
from evalplan.plots import judges as plots
from evalplan.reporting.judges.advice import (
    format_label_outlook,
    format_threshold_advice,
    list_rater_notes,
)
from evalplan.reporting.judges.calibration import list_model_judges
from evalplan.reporting.judges.estimates import format_kappa
from evalplan.reporting.judges.pages import CURVE_LEGEND
from evalplan.reporting.numbers import format_dollars

MISSING_TIER = "This needs verdicts or scores. Set SCALE, THRESHOLD or PASSING in the first cell."
MISSING_PRICES = (
    "This needs prices. Set RATES, with each judge's column as its model, and JUDGE_TOKENS in the "
    "first cell."
)


class Paragraphs:
    """Plain text that a notebook shows as prose."""

    def __init__(self, *texts: str) -> None:
        self.texts = texts

    def __repr__(self) -> str:
        return "\n\n".join(self.texts)

    def _repr_html_(self) -> str:
        return "".join(Markup('<p class="tex2jax_ignore">{}</p>').format(x) for x in self.texts)


def load_notebook_config(
    path: str | Path | None,
    labels: object,
    *,
    runs: Any = None,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    rates: Mapping[str, Any] | None = None,
    judge_tokens: Mapping[str, float] | None = None,
) -> Config:
    """Return the configuration at `path`, with the other arguments in place of its settings.

    The example's suite and prices apply only to the example's `labels`.
    """
    is_example = isinstance(labels, Path) and labels == example_path("labels.csv")
    is_usable = path is not None and (is_example or Path(path) != example_path("evalplan.toml"))
    config = load_config(path) if is_usable else Config()
    judge = config.judge
    if judge_tokens is not None:
        if set(judge_tokens) != {"prompt", "output"}:
            raise InputError('`judge_tokens` must have the keys "prompt" and "output".')
        prompt = [{"name": "prompt", "tokens": judge_tokens["prompt"]}]
        judge = judge.replace(prompt=prompt, output_tokens=judge_tokens["output"])
    suite = config.suite.replace(runs=runs, where=where, columns=columns)
    return config.replace(rates=rates, suite=suite, judge=judge)


def get_agreement(result: Calibration) -> Agreement | Paragraphs:
    return result.agreements[result.judge] if result.judge else _ask_for_judge(result)


def describe_raters(result: Calibration) -> Paragraphs:
    if (raters := result.rater_agreement) is None:
        return Paragraphs(
            "This needs the labels of two people or more, in columns such as annotator1 and "
            "annotator2."
        )
    judges = (
        f"{name} agrees with one person at {format_kappa(kappa)}."
        for name, kappa in raters.judges.items()
        if result.judge in (name, None)
    )
    people = f"People agree with each other at a kappa of {format_kappa(raters.kappa)}."
    return Paragraphs(" ".join([people, *judges]), *list_rater_notes(result))


def plot_power(result: Calibration | Drift) -> Paragraphs:
    if isinstance(result, Calibration) and not result.fitness:
        return Paragraphs(MISSING_TIER)
    plots.power_curves(result)
    return Paragraphs(
        "A judge's errors hide part of a drop and add noise, so a weaker judge's power rises more "
        f"slowly. {CURVE_LEGEND} The curves are for a fixed subset."
    )


def plot_cost(result: Calibration | Drift) -> Paragraphs:
    if isinstance(result, Calibration) and not result.fitness:
        return Paragraphs(MISSING_TIER)
    judges = plots.select_judges(result)
    unpriced = [name for name, judge in judges.items() if not judge.dollars_per_case]
    if len(unpriced) == len(judges):
        return Paragraphs(MISSING_PRICES)
    plots.cost_curves(result)
    text = (
        "These are the same curves against dollars, on a log scale. They leave out the verdict "
        "cache and the nightly runs, so decide by the table of options above."
    )
    return Paragraphs(f"{text} Without a price: {format_list(unpriced)}." if unpriced else text)


def plot_required_agreement(result: Calibration) -> Paragraphs:
    if not result.fitness:
        return Paragraphs(MISSING_TIER)
    if result.judge is None:
        return _ask_for_judge(result)
    if result.scale:
        return Paragraphs("This figure is for a pass rate. Set THRESHOLD in the first cell.")
    if not result.fitness[result.judge].dollars_per_case:
        return Paragraphs(MISSING_PRICES)
    plots.cost_of_disagreement(result)
    text = (
        f"The curve is the cost of a fixed subset for a judge at the price of {result.judge}, as "
        "its kappa varies. It has no point at a kappa that cannot gate this suite."
    )
    expensive = result.fitness.get(result.yardstick)
    if expensive and expensive.dollars_needed:
        text += f" Above the orange line, {result.yardstick} is cheaper."
    if result.setting.cases:
        text += " Above the dotted line, a push needs more trials than the suite has cases."
    return Paragraphs(text)


def describe_threshold(result: Calibration) -> Paragraphs:
    if result.threshold_advice is None:
        return Paragraphs(
            "This needs a CHEAP_JUDGE that gives scores, a THRESHOLD, and at least ten labelled "
            "passes and ten failures."
        )
    return Paragraphs(format_threshold_advice(result, "CHEAP_THRESHOLD ="))


def describe_labels(result: Calibration, dollars_per_label: float | None = None) -> Paragraphs:
    if (outlook := result.label_outlook) is None:
        return _ask_for_judge(result) if result.fitness else Paragraphs(MISSING_TIER)
    text = format_label_outlook(result)
    if outlook.additional_labels and dollars_per_label is not None:
        dollars = Decimal(str(dollars_per_label)) * outlook.additional_labels
        text += f" Those labels would cost {format_dollars(dollars)}."
    if outlook.additional_labels or outlook.worst_fit != result.fit:
        text += " `evalplan slice` chooses the most informative items, and writes a sheet of them."
    return Paragraphs(text)


def describe_decision(result: Calibration) -> Paragraphs:
    texts = [result.summary().answer]
    if not result.fitness:
        texts.append(MISSING_TIER)
    elif result.judge is None:
        texts += _ask_for_judge(result).texts
    elif result.fit in GATE_FITS:
        texts.append(
            f"To use {result.judge}, run `evalplan calibrate` and commit its record. Add `evalplan "
            "drift --check` to CI, so that CI fails when the record becomes stale."
        )
    else:
        texts.append(result.recommendation)
    return Paragraphs(*texts)


def _ask_for_judge(result: Calibration) -> Paragraphs:
    judges = format_list(list_model_judges(result), 20)
    return Paragraphs(
        f"This needs one judge. Set CHEAP_JUDGE in the first cell to one of {judges}."
    )
