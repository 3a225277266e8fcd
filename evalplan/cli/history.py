"""`evalplan history`: what changed and when, the nightly check, and the suite's health."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from evalplan.cli import common
from evalplan.cli.common import load_settings, make_option, print_result, print_status
from evalplan.errors import InputError
lazy from evalplan.config import FILE_NAME
lazy from evalplan.planning.history import analyze_suite, write_baseline_from
lazy from evalplan.readers.runs import read_suite
lazy from evalplan.reporting.pull_request import check_output_paths
lazy from evalplan.reporting.regression.history.page import render_history_report
lazy from evalplan.tables.output import write_text

app = typer.Typer()


@app.command()
def history(
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUNS]...", help="Runs of main; the configured ones by default."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 on an open regression, and 3 if undecided.")
    ] = False,
    accept: Annotated[
        bool, typer.Option("--accept", help="Accept the open drops, and restart the baseline.")
    ] = False,
    out: Annotated[
        Path | None,
        make_option("--out", "DIR", "For history.html; evalplan-report, except with --check."),
    ] = None,
    markdown: common.Markdown = None,
    junit: common.Junit = None,
    runs: common.RunFiles = None,
    where: common.Where = None,
    regression: common.Regression = None,
    power: common.Power = None,
    baseline_from: common.BaselineFrom = None,
    columns: common.Columns = None,
    threshold: common.Threshold = None,
    scale: common.ScoreScale = None,
    config: common.ConfigFile = None,
    as_json: common.Json = False,
) -> None:
    """What changed in the runs of main, when, and which cases are flaky?"""
    if accept and (check or baseline_from):
        raise InputError("--accept chooses the run itself: omit --check and --baseline-from.")
    settings = load_settings(
        config,
        runs=[*(files or ()), *(runs or ())],
        where=where,
        columns=columns,
        threshold=threshold,
        scale=scale,
        baseline_from=baseline_from,
        regression=regression,
        power=power,
    )
    check_output_paths(markdown=markdown, junit=junit)
    suite_runs = read_suite(settings)
    report = analyze_suite(settings, suite_runs)
    if accept and report.open_drops:
        run_id, path = report.open_drops[-1].run_id, config or Path(FILE_NAME)
        write_baseline_from(path, run_id)
        print_status(f"Set baseline_from to {run_id} in {path}. Commit that file.")
        settings = settings.replace(suite=settings.suite.replace(baseline_from=run_id))
        report = analyze_suite(settings, suite_runs)
    elif accept:
        print_status("No drop is open, so there is nothing to accept.")
    if out or not (check or accept):
        path = (out or Path("evalplan-report")) / "history.html"
        print_status(f"Wrote {write_text(path, render_history_report(report))}")
    with suppress(*(() if check else (typer.Exit,))):
        print_result(report, as_json, markdown=markdown, junit=junit)
