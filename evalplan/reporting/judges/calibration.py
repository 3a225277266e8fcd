"""The text and JSON of a calibration."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from evalplan.errors import format_list
from evalplan.judges.assessment import Fitness, RecommendedUse
from evalplan.judges.calibration import Calibration
from evalplan.judges.columns import MAX_LISTED_JUDGES
from evalplan.judges.fitness import GATE_FITS
from evalplan.judges.noise import JudgeNoise
from evalplan.judges.outlook import LabelOutlook
from evalplan.judges.power import COLLAPSE_DROP
from evalplan.parameters import Scale
from evalplan.reporting.judges.advice import (
    build_rater_table,
    format_label_outlook,
    format_threshold_advice,
    list_rater_notes,
)
from evalplan.reporting.judges.agreement import (
    format_kappa_name,
    format_kappa_on_items,
    list_agreement_notes,
    list_rate_facts,
    list_sampling_notes,
)
from evalplan.reporting.judges.estimates import (
    SHORT_SENSITIVITY_LABEL,
    SHORT_SLOPE_LABEL,
    SLOPE_LABEL,
    SPECIFICITY_LABEL,
    format_change,
    format_coefficient,
    format_drop,
    format_push_size,
    format_rate,
    format_score,
    format_suite,
    serialize_fields,
)
from evalplan.reporting.judges.fitness import FIT_PHRASES, format_fit, format_obstacle
from evalplan.reporting.numbers import format_count, format_dollars, format_percent
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.stats.confusion import Estimate

MIN_NOTABLE_POWER_GAIN = 0.02  # A smaller gain is not worth labelling a second answer per case.


@serialize.register
def serialize_calibration(result: Calibration) -> dict[str, Any]:
    fields = serialize_fields(result, exclude=("record",))
    return {"fit": result.fit, **fields} | {
        "label_outlook": result.label_outlook,
        "recommendation": format_recommendation(result),
    }


@serialize.register
def serialize_label_outlook(outlook: LabelOutlook) -> dict[str, Any]:
    return serialize_fields(outlook) | {"could_change": outlook.could_change}


@summarize.register
def summarize_calibration(result: Calibration) -> Summary:
    tables = list(
        filter(None, (build_agreement_table(result), build_rater_table(result, result.judge)))
    )
    if not result.fitness:
        advice = (
            "To learn what a judge is fit for, give the range of the scores (--scale LOW HIGH), "
            "the lowest score that passes (--threshold), or the labels that pass (--pass)."
        )
        notes = [*_list_data_notes(result), advice]
        return Summary(_format_kappa_answer(result), tables=tables, notes=notes)
    notes = [
        *_list_next_steps(result),
        *_list_bias_warnings(result),
        *_list_data_notes(result),
        *_list_assumptions(result),
    ]
    facts = _list_facts(result, result.judge) if result.judge else []
    return Summary(_format_answer(result), facts, [*tables, build_power_table(result)], notes)


def format_recommendation(result: Calibration) -> str:
    if result.judge not in result.fitness:
        return "Name one judge, on verdicts or on scores with a scale, to get a recommendation."
    judge, fitness, setting = result.judge, result.fitness[result.judge], result.setting
    match fitness.recommended_use:
        case RecommendedUse.GATE:
            drop = format_drop(setting.regression, result.scale)
            advice = f"To block a drop of {drop}, run {_format_push(fitness)} with {judge}."
        case RecommendedUse.SMOKE_TEST:
            size = format_push_size(fitness.collapse_cases_needed or 0, fitness.power_model)
            drop = format_drop(COLLAPSE_DROP, result.scale)
            advice = f"Use {judge} only to warn of a drop of {drop} or more. That takes {size}."
            if fitness.fit in GATE_FITS and fitness.cases_needed and setting.cases:
                advice += (
                    f" A gate needs {fitness.cases_needed:,} cases, and the suite has "
                    f"{setting.cases:,}."
                )
        case RecommendedUse.ADD_CASES:
            advice = f"Add cases before you rely on {judge}: the suite is too small."
        case RecommendedUse.DO_NOT_USE:
            advice = f"Do not rely on {judge}."
    expensive = result.fitness.get(result.yardstick)
    if expensive and judge != result.yardstick and expensive.recommended_use is RecommendedUse.GATE:
        advice += f" A gate with {result.yardstick} takes {_format_push(expensive)}."
    return advice


def build_agreement_table(result: Calibration) -> SummaryTable:
    rows = []
    for judge, agreement in result.agreements.items():
        interval = " to ".join(map(format_coefficient, agreement.interval))
        row = [judge, format_coefficient(agreement.kappa, 4), interval, f"{agreement.items:,}"]
        if result.scale:
            fitness = result.fitness[judge]
            row += format_percent(fitness.youden_index.value), _format_noise(fitness, result.scale)
        elif agreement.specificity and agreement.sensitivity:
            row += map(format_percent, (agreement.specificity.value, agreement.sensitivity.value))
        else:
            row += (
                format_percent(agreement.agreement.value),
                format_coefficient(agreement.ac1.value),
            )
        rows.append(row)
    header = ["Judge", "Kappa", "Interval", "Items"]
    if result.scale:
        header += SHORT_SLOPE_LABEL, "Noise"
    elif result.fitness:
        header += SPECIFICITY_LABEL, SHORT_SENSITIVITY_LABEL
    else:
        header += "Same label", "Gwet's AC"
    return SummaryTable(f"Agreement with {result.reference}", header, rows)


def build_power_table(result: Calibration) -> SummaryTable:
    drop = format_drop(result.setting.regression, result.scale)
    header = [
        "Judge",
        "Fit for",
        f"Drop of {drop}",
        f"Drop of {format_drop(COLLAPSE_DROP, result.scale)}",
    ]
    rows = [
        [
            judge,
            fitness.fit,
            format_percent(fitness.power),
            format_percent(fitness.collapse_power),
            f"{fitness.cases_needed:,}" if fitness.cases_needed else "out of reach",
        ]
        for judge, fitness in result.fitness.items()
        if judge in list_model_judges(result)
    ]
    title = (
        f"The chance of catching a drop with {format_count(result.cases, 'case')}, and the cases "
        "that a gate needs"
    )
    return SummaryTable(title, [*header, "Needs"], rows, labels=2)


def list_model_judges(result: Calibration) -> list[str]:
    """Return the judges without the people among them, unless there are only people."""
    people = result.rater_agreement.raters if result.rater_agreement else ()
    judges = [name for name in result.agreements if name not in people or name == result.judge]
    return judges or list(result.agreements)


def _format_noise(fitness: Fitness, scale: Scale) -> str:
    return "±" + format_drop(math.sqrt(fitness.error_variance or 0), scale)


def _format_push(fitness: Fitness) -> str:
    cases = format_push_size(fitness.cases_needed or 0, fitness.power_model)
    return (
        f"{cases} ({format_dollars(fitness.dollars_needed)} a push)"
        if fitness.dollars_needed
        else cases
    )


def _format_kappa_answer(result: Calibration) -> str:
    """Return the answer for classes, or for scores without a scale, which have no tier."""
    kappas = {
        name: np.nan_to_num(result.agreements[name].kappa, nan=-np.inf)
        for name in list_model_judges(result)
    }
    judge = result.judge or max(kappas, key=kappas.__getitem__)
    relation = "against" if result.judge else "agrees best with"
    return f"{judge} {relation} {result.reference}: {result.agreements[judge].summary().answer}"


def _format_answer(result: Calibration) -> str:
    if judge := result.judge:
        # The obstacle of a gate concerns only the reported number, so it goes in the notes.
        is_gate = result.fit == "gate"
        tier = (
            f"{judge} is {FIT_PHRASES['gate']}."
            if is_gate
            else format_fit(judge, result.fitness[judge], result.scale)
        )
        return f"{tier} {format_recommendation(result)}"
    sentences = []
    for fit, phrase in FIT_PHRASES.items():
        if judges := [
            name for name in list_model_judges(result) if result.fitness[name].fit == fit
        ]:
            sentences.append(f"{phrase.capitalize()}: {format_list(judges, MAX_LISTED_JUDGES)}.")
    return " ".join(sentences)


def _list_facts(result: Calibration, judge: str) -> list[tuple[str, str]]:
    agreement, fitness = result.agreements[judge], result.fitness[judge]
    cases = format_count(result.cases, "case")
    power = format_rate(Estimate(fitness.power, fitness.power_interval))
    facts = [
        (
            f"Catches a drop of {format_drop(result.setting.regression, result.scale)} on {cases}",
            power.replace(" (", " of the time ("),
        ),
        (
            f"Catches a drop of {format_drop(COLLAPSE_DROP, result.scale)} on {cases}",
            f"{format_percent(fitness.collapse_power)} of the time",
        ),
        (
            f"{format_kappa_name(agreement)} against {result.reference}",
            format_kappa_on_items(agreement),
        ),
        *list_rate_facts(agreement),
        (SLOPE_LABEL, format_rate(fitness.youden_index)),
    ]
    if scale := result.scale:
        shift = format_change(fitness.shift, scale=scale)
        facts += [
            ("Noise it adds to a score", f"{_format_noise(fitness, scale)} (standard deviation)"),
            ("Its mean score", format_score(fitness.pass_rate, scale)),
            (f"Difference from {result.reference}", shift),
        ]
    else:
        facts += [
            ("Its pass rate on these items", format_percent(fitness.pass_rate, 1)),
            ("Corrected for its errors", format_rate(fitness.corrected_pass_rate, 1)),
        ]
    if result.corrected_run:
        facts.append(("The observed run, corrected", format_rate(result.corrected_run, 1)))
    return facts


def _list_next_steps(result: Calibration) -> Iterator[str]:
    if result.judge is None:
        yield "For advice and a record to commit, name a judge with --judge or --cheap-judge."
        return
    judge, fitness = result.judge, result.fitness[result.judge]
    if fitness.fit not in GATE_FITS:
        yield format_fit(judge, fitness, result.scale)
    yield format_label_outlook(result)
    if result.threshold_advice:
        yield format_threshold_advice(result)
    if fitness.fit == "nothing":
        return
    if fitness.fit == "gate":
        metric = "mean score" if result.scale else "pass rate"
        obstacle = format_obstacle(fitness.obstacle, result.scale)
        yield f"Do not publish the {metric} from {judge}: {obstacle}."
    if judge != result.yardstick and fitness.fit in GATE_FITS:
        yield (
            f"To gate with {judge}, commit the record, let {judge} grade the baseline too, and "
            "name it as cheap_model under [judge] and as judge under [gate]. `evalplan gate` and "
            "`evalplan compare` then convert the target drop to its scale."
        )
    if not isinstance(noise := fitness.power_model.noise, JudgeNoise):
        return
    power_gain = fitness.power_if_errors_repeat - fitness.power
    if fitness.yardstick_flip_rate > result.setting.flip_rate:
        yield (
            f"Between two answers to one case, {result.yardstick} alone flips "
            f"{format_percent(fitness.yardstick_flip_rate)} of verdicts, which is more than the "
            "suite does. If a push rewrites answers as much, every power here is too high."
        )
    elif not noise.is_repetition_measured and power_gain >= MIN_NOTABLE_POWER_GAIN:
        yield (
            f"If {judge} makes the same mistakes in every run, they cancel out, and its power on "
            f"{format_count(result.cases, 'case')} rises from {format_percent(fitness.power)} to "
            f"{format_percent(fitness.power_if_errors_repeat)}. To measure that, label two answers "
            "to each case and give them one case_id."
        )


def _list_bias_warnings(result: Calibration) -> Iterator[str]:
    named = [name for name in (result.judge, result.yardstick) if name in result.fitness]
    for judge in dict.fromkeys(named if result.judge else list_model_judges(result)):
        fitness = result.fitness[judge]
        if fitness.fit == "nothing" and judge != result.judge:
            continue
        if fitness.fit != "nothing" and (groups := result.agreements[judge].blind_spots):
            yield (
                f"{judge} misses most failures in {format_list(groups)}, so it can miss a "
                "regression there."
            )
        if (systems := fitness.systems) and not systems.is_homogeneous:
            ranked = sorted(systems.rows, key=lambda row: row.bias)
            yield (
                f"{judge} favours {ranked[-1].system} over {ranked[0].system} by "
                f"{format_drop(systems.bias_range, result.scale)}, so it can invent or hide a drop."
            )
        elif systems and judge == result.judge:
            yield (
                f"There is no evidence that {judge} favours one of the {len(systems.rows)} "
                "systems, but a small sample can hide a bias."
            )
        if fitness.same_family:
            yield (
                f"{judge} is from the same model family as {', '.join(fitness.same_family)}, which "
                "it grades. Judges tend to favour their own family."
            )


def _list_data_notes(result: Calibration) -> Iterator[str]:
    first = next(iter(result.agreements.values()))
    yield from list_agreement_notes(first) if result.judge else list_sampling_notes(first)
    missing = [
        f"{agreement.missing_verdicts:,} from {judge}"
        for judge, agreement in result.agreements.items()
        if agreement.missing_verdicts and judge != result.judge
    ]
    if missing:
        yield f"Missing verdicts are left out: {format_list(missing, MAX_LISTED_JUDGES)}."
    if result.ignored_columns:
        yield (
            f"Not read as judges, because their values are unlike those of {result.reference}: "
            f"{format_list(result.ignored_columns, MAX_LISTED_JUDGES)}."
        )
    yield from list_rater_notes(result)
    if result.is_suite_ignored:
        yield (
            "The runs under [suite] are left out, because they measure a pass rate and these "
            "labels a mean score. For the pass rate, give --threshold."
        )
    if result.reweighted:
        yield (
            "The labelled items are not a random sample of the file, so they were reweighted by "
            "the judges' verdicts. If they came from `evalplan slice`, give --slice."
        )


def _list_assumptions(result: Calibration) -> Iterator[str]:
    setting = result.setting
    design = "a random subset, compared with one run"
    if setting.history_model:
        design = "a subset from `evalplan select`, compared with all of your runs"
    scale = (
        f", on the scale of {result.scale.low:g} to {result.scale.high:g}" if result.scale else ""
    )
    yield (
        f"Each chance is for {design} as graded by the same judge, with at most "
        f"{100 * setting.alpha:g}% false alarms. The drop is the one that {result.yardstick} "
        f"would measure{scale}."
    )
    yield format_suite(setting, result.scale, is_assumed=result.flip_rate_assumed)
