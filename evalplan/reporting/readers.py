"""Text and JSON for `evalplan init`."""

from typing import Any

from evalplan.errors import format_list
from evalplan.parameters import Scale
from evalplan.readers.settings import Initialization, SuiteSettings
from evalplan.reporting.numbers import format_count
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.runs import format_reading_notes
from evalplan.reporting.summary import Summary

MAX_LISTED_ERRORS = 5


@serialize.register
def serialize_initialization(result: Initialization) -> dict[str, Any]:
    settings = result.settings
    inferred: dict[str, Any] = {}
    if settings:
        inferred |= {"where": settings.where} if settings.other_systems else {}
        inferred |= {"scale": settings.scale} if settings.is_scale_inferred else {}
        inferred |= {"criteria": settings.criteria} if settings.criteria else {}
    return {
        "written": result.written,
        "results": settings.runs.summary().answer if settings and settings.runs else "",
        "base": result.base,
        "inferred": inferred,
        "notes": _format_notes(result),
    }


@summarize.register
def summarize_initialization(result: Initialization) -> Summary:
    settings, step, facts = result.settings, "run `evalplan plan`", []
    if settings and settings.runs:
        facts.append(("Results", settings.runs.summary().answer))
    elif settings:
        facts.append(("Results", f"None yet in {settings.directory.resolve()}."))
        step = "" if result.has_command else "set `command` under [harness] in it. Then "
        step += "run `evalplan run` on main to start a history, or `evalplan gate` on a branch"
    if result.base:
        facts.append(("Base", f"The gate confirms an alarm on the merge base with {result.base}."))
    answer = f"Wrote {format_list(result.written, 10) or 'nothing'}. Next, {step}."
    return Summary(answer, facts, notes=_format_notes(result))


def _format_notes(result: Initialization) -> list[str]:
    notes = _format_settings_notes(result.settings) if result.settings else []
    if result.usage_error:
        notes.append(f"Left out the usage, which a plan could not use. {result.usage_error}")
    notes += [f"{path} already exists, and is unchanged." for path in result.existing]
    notes += [
        f"{path} shows the simulated example, because evalplan.toml names no {' or '.join(names)}."
        for path, names in result.missing_inputs.items()
    ]
    return notes


def _format_settings_notes(settings: SuiteSettings) -> list[str]:
    errors = settings.survey.errors
    notes = [f"Left out {error}" for error in errors[:MAX_LISTED_ERRORS]]
    if len(errors) > MAX_LISTED_ERRORS:
        notes.append(f"Left out {format_count(len(errors) - MAX_LISTED_ERRORS, 'more file')}.")
    if others := settings.other_systems:
        notes.append(
            f"There are {len(others) + 1} systems, and the latest was chosen: "
            f"{settings.where['system']}. For another, edit `where`: {format_list(others)}."
        )
    if settings.scale and settings.is_scale_inferred:
        notes.append(
            f"Inferred a scale of {_format_scale(settings.scale)} from the scores, so the metric "
            "is the mean score. Check `scale` in evalplan.toml, or set `threshold` for a pass rate."
        )
    for name, inferred in settings.criteria.items():
        if "scale" in inferred:
            notes.append(f"Inferred a scale of {_format_scale(inferred['scale'])} for {name}.")
        if "direction" in inferred:
            notes.append(f"Inferred from its name that lower is better for {name}.")
    return notes + (format_reading_notes(settings.runs) if settings.runs else [])


def _format_scale(scale: Scale) -> str:
    return f"{scale.low:g} to {scale.high:g}"
