"""The commands about judges: calibrate, drift, labels and slice."""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from evalplan.cli.common import (
    Alpha,
    Columns,
    ConfigFile,
    Json,
    Power,
    Regression,
    ScoreScale,
    Seed,
    Threshold,
    Where,
    load_settings,
    make_option,
    parse_pairs,
    print_result,
    print_status,
)
from evalplan.errors import InputError
lazy from evalplan.config import Config, parse_fraction
lazy from evalplan.execution.timing import apply_measured_timing
lazy from evalplan.judges.inputs import load_setting
lazy from evalplan.judges.sample_size import labels_needed
lazy from evalplan.judges.sheet import build_label_sheet
lazy from evalplan.judges.slices import Slice
lazy from evalplan.judges.staleness import check_calibration
lazy from evalplan.judges.versions import compare_versions
lazy from evalplan.planning.judges import add_options, calibrate
lazy from evalplan.reporting.judges.pages import render_calibration_page, render_drift_page
lazy from evalplan.tables.output import write_csv, write_text

app = typer.Typer()

LabelsFile = Annotated[
    Path | None,
    typer.Argument(
        metavar="LABELS", help="The labels; `labels` under [judge] by default.", show_default=False
    ),
]
ReferenceName = Annotated[
    str | None, make_option("--reference", "NAME", "The labels to trust; human, or else reference.")
]
JudgeName = Annotated[
    str | None, make_option("--judge", "NAME", "The expensive judge's model version.")
]
CheapJudgeName = Annotated[
    str | None, make_option("--cheap-judge", "NAME", "The cheap judge's model version.")
]
RubricVersion = Annotated[
    str | None, make_option("--rubric-version", "TEXT", "The rubric's version.")
]
RecordFile = Annotated[
    Path | None,
    make_option("--record", "FILE", "The record; `calibration` under [judge] by default."),
]
PushCases = Annotated[
    int | None, make_option("--cases", "N", "Give the power at this subset size.")
]
SliceFile = Annotated[
    Path | None, make_option("--slice", "FILE", "The manifest that `evalplan slice` wrote.")
]
PassingLabels = Annotated[
    list[str] | None, make_option("--pass", "LABEL", "A class or score that passes. Repeatable.")
]
CheapThreshold = Annotated[
    float | None,
    make_option("--cheap-threshold", "SCORE", "The cheap judge's own lowest passing score."),
]
OutputDirectory = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="Where the report goes.")
]
DEFAULT_OUTPUT_DIRECTORY = Path("evalplan-report")
DEFAULT_SHEET_PATH = Path("slice.csv")


@app.command("calibrate")
def run_calibrate(
    labels: LabelsFile = None,
    reference: ReferenceName = None,
    judge: JudgeName = None,
    cheap_judge: CheapJudgeName = None,
    rubric_version: RubricVersion = None,
    cases: PushCases = None,
    subset: SliceFile = None,
    passing: PassingLabels = None,
    scale: ScoreScale = None,
    threshold: Threshold = None,
    cheap_threshold: CheapThreshold = None,
    raters: Annotated[
        list[str] | None, make_option("--rater", "NAME", "One person's labels. Repeatable.")
    ] = None,
    scheme: Annotated[
        str | None,
        make_option("--scheme", "NAME", "Kappa: unweighted, linear or (with --scale) quadratic."),
    ] = None,
    observed: Annotated[
        str | None,
        make_option("--observed", "PASSED/CASES", "Correct this result for the judge's errors."),
    ] = None,
    record: RecordFile = None,
    output_directory: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    config: ConfigFile = None,
    where: Where = None,
    columns: Columns = None,
    regression: Regression = None,
    alpha: Alpha = None,
    power: Power = None,
    as_json: Json = False,
) -> None:
    """What is each judge fit for?

    Writes a report, and a record to commit.
    """
    settings = load_settings(config, regression=regression, alpha=alpha, power=power)
    result = calibrate(
        labels,
        apply_measured_timing(_override_judge(settings, rubric_version=rubric_version)),
        reference=reference,
        judge=judge,
        cheap_judge=cheap_judge,
        cases=cases,
        subset=Slice.load(subset) if subset else None,
        passing=passing or (),
        scale=scale,
        threshold=threshold,
        cheap_threshold=cheap_threshold,
        raters=raters or (),
        scheme=scheme,
        observed=_parse_observed(observed) if observed else None,
        where=parse_pairs("--where", where),
        columns=parse_pairs("--column", columns),
    )
    if record and not result.record:
        raise InputError("A record needs --judge or --cheap-judge, and verdicts or a --scale.")
    page_path = write_text(output_directory / "calibration.html", render_calibration_page(result))
    print_status(f"Wrote {page_path}")
    if result.record:
        # A run that overrides the configured inputs must not replace the team's record.
        has_overrides = any((labels, reference, judge, cheap_judge, rubric_version, where))
        record = record or (None if has_overrides else settings.judge.calibration)
        print_status(f"Wrote {result.record.save(record or output_directory / 'calibration.json')}")
        if settings.judge.calibration and not record:
            print_status(f"To replace the team's record, add --record {settings.judge.calibration}")
    print_result(result, as_json)


@app.command("drift")
def run_drift(
    labels: LabelsFile = None,
    old: Annotated[
        str | None, make_option("--old", "NAME", "The old version; the record's by default.")
    ] = None,
    new: Annotated[
        str | None, make_option("--new", "NAME", "The new version; the configured one by default.")
    ] = None,
    reference: ReferenceName = None,
    catch_tolerance: Annotated[
        str,
        typer.Option(
            metavar="FRACTION", help="The change allowed in failures caught, or in the drop shown."
        ),
    ] = "15%",
    pass_tolerance: Annotated[
        str,
        typer.Option(
            metavar="FRACTION",
            help="The change allowed in good answers passed, or in the mean score.",
        ),
    ] = "5%",
    check: Annotated[
        bool, typer.Option("--check", help="Only check the record; exit with 1 if stale or unfit.")
    ] = False,
    judge: JudgeName = None,
    cheap_judge: CheapJudgeName = None,
    rubric_version: RubricVersion = None,
    record: RecordFile = None,
    cases: PushCases = None,
    subset: SliceFile = None,
    passing: PassingLabels = None,
    scale: ScoreScale = None,
    threshold: Threshold = None,
    cheap_threshold: CheapThreshold = None,
    output_directory: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    config: ConfigFile = None,
    where: Where = None,
    columns: Columns = None,
    regression: Regression = None,
    alpha: Alpha = None,
    as_json: Json = False,
) -> None:
    """Does a judge's new version hold?

    With --check, only says whether the calibration record is current.
    """
    settings = _override_judge(
        load_settings(config, regression=regression, alpha=alpha),
        labels=labels,
        calibration=record,
        model=judge,
        cheap_model=cheap_judge,
        rubric_version=rubric_version,
    )
    if check:
        if old or new:
            raise InputError("--check compares no versions: leave out --old and --new, or --check.")
        print_result(check_calibration(settings), as_json)

    settings = apply_measured_timing(settings)
    result = compare_versions(
        labels,
        settings,
        old=old,
        new=new,
        reference=reference,
        subset=Slice.load(subset) if subset else None,
        passing=passing or (),
        scale=scale,
        threshold=threshold,
        cheap_threshold=cheap_threshold,
        catch_tolerance=parse_fraction(catch_tolerance, "--catch-tolerance"),
        pass_tolerance=parse_fraction(pass_tolerance, "--pass-tolerance"),
        cases=cases,
        where=parse_pairs("--where", where),
        columns=parse_pairs("--column", columns),
    )
    result = add_options(result, settings)
    page_path = write_text(output_directory / "drift.html", render_drift_page(result))
    flipped_path = write_csv(output_directory / "flipped.csv", result.flipped)
    print_status(f"Wrote {page_path} and {flipped_path}")
    print_result(result, as_json)


@app.command("labels")
def run_labels(
    kappa: Annotated[float, make_option("--kappa", "KAPPA", "The kappa that you expect.")],
    floor: Annotated[
        float | None, make_option("--floor", "KAPPA", "Show that kappa is above this.")
    ] = None,
    width: Annotated[
        float | None, make_option("--width", "WIDTH", "Get a 95% interval this wide.")
    ] = None,
    pass_rate: Annotated[
        str | None,
        make_option("--pass-rate", "FRACTION", "The fraction that pass; the suite's by default."),
    ] = None,
    dollars_per_label: Annotated[
        float | None, make_option("--dollars-per-label", "DOLLARS", "The price of a label.")
    ] = None,
    power: Power = None,
    scale: ScoreScale = None,
    config: ConfigFile = None,
    as_json: Json = False,
) -> None:
    """How many reference labels does a claim about kappa need?"""
    settings = load_settings(config, scale=scale, power=power)
    result = labels_needed(
        kappa,
        floor=floor,
        width=width,
        pass_rate=parse_fraction(pass_rate or load_setting(settings).pass_rate, "--pass-rate"),
        power=settings.goal.power,
        dollars_per_label=dollars_per_label,
    )
    print_result(result, as_json)


@app.command("slice")
def run_slice(
    verdicts: Annotated[
        Path,
        typer.Argument(metavar="VERDICTS", help="Verdicts already paid for, as a labels file."),
    ],
    n: Annotated[int, make_option("--items", "N", "How many items to label.")],
    judge: Annotated[
        str | None,
        make_option("--judge", "NAME", "The judge to calibrate; the cheap one, or else the first."),
    ] = None,
    show: Annotated[
        list[str] | None,
        make_option("--show", "COLUMN", "Text for the labeller; question and answer by default."),
    ] = None,
    seed: Seed = "0",
    sheet_path: Annotated[
        Path, typer.Option("--out", metavar="FILE", help="The sheet to fill in: .csv or .xlsx.")
    ] = DEFAULT_SHEET_PATH,
    scale: ScoreScale = None,
    threshold: Threshold = None,
    config: ConfigFile = None,
    where: Where = None,
    columns: Columns = None,
    as_json: Json = False,
) -> None:
    """Pick the items most worth a reference label.

    Writes a sheet to fill in, and its manifest.
    """
    sheet = build_label_sheet(
        verdicts,
        load_settings(config),
        n,
        judge=judge,
        show=show or (),
        scale=scale,
        threshold=threshold,
        seed=seed,
        where=parse_pairs("--where", where),
        columns=parse_pairs("--column", columns),
    )
    manifest_path = sheet.save(sheet_path)
    command = ["evalplan", "calibrate", str(sheet_path), "--slice", str(manifest_path)]
    command += ["--cheap-judge", judge] if judge else []
    command += ["--scale", f"{scale[0]:g}", f"{scale[1]:g}"] if scale else []
    command += [] if threshold is None else ["--threshold", f"{threshold:g}"]
    print_status(
        f"Wrote {sheet_path} for the labeller, and {manifest_path}, which holds the verdicts, for "
        f"you. Have the human column filled in from the top, and run:\n  {shlex.join(command)}"
    )
    print_result(sheet.subset, as_json)


def _parse_observed(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise InputError(f"--observed takes PASSED/CASES, such as 340/400, not {text!r}.")
    return int(match[1]), int(match[2])


def _override_judge(config: Config, **changes: object) -> Config:
    return config.replace(judge=config.judge.replace(**changes))
