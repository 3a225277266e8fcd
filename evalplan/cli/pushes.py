"""The commands that size and decide a push: plan, power, select, compare and backtest."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
lazy import joblib

from evalplan.bundle import example_path
from evalplan.cli import common
from evalplan.cli.common import load_settings, make_option, print_result, print_status
from evalplan.cli.messages import use_options
from evalplan.errors import InputError
lazy from evalplan import harnesses
lazy from evalplan.costs.suite import fit_baseline
lazy from evalplan.execution.seed import derive_seed
lazy from evalplan.execution.timing import apply_measured_timing
lazy from evalplan.planning import commands
lazy from evalplan.planning.plan import plan as make_plan
lazy from evalplan.planning.power_table import build_power_table
lazy from evalplan.readers.candidates import read_candidates
lazy from evalplan.readers.runs import read_suite
lazy from evalplan.regression.subsets import Subset
lazy from evalplan.reporting.planning.page import render_plan_report
lazy from evalplan.reporting.pull_request import check_output_paths
lazy from evalplan.reporting.regression.baseline import format_baseline_notes
lazy from evalplan.reporting.regression.designs import format_tier
lazy from evalplan.tables.output import write_text

app = typer.Typer()
MANIFEST = Path("subset.json")


@app.command()
def plan(
    config: Annotated[
        Path | None, typer.Argument(metavar="CONFIG", help="./evalplan.toml by default.")
    ] = None,
    runs: common.RunFiles = None,
    where: common.Where = None,
    usage: Annotated[
        list[str] | None, make_option("--usage", "PATH...", "Recorded usage, for measured costs.")
    ] = None,
    regression: common.Regression = None,
    alpha: common.Alpha = None,
    power: common.Power = None,
    baseline_from: common.BaselineFrom = None,
    columns: common.Columns = None,
    threshold: common.Threshold = None,
    scale: common.ScoreScale = None,
    no_screening: common.NoScreening = False,
    judge: common.GateJudge = None,
    must_pass: common.MustPass = None,
    max_waves: common.MaxWaves = None,
    startup_seconds: Annotated[
        float | None,
        make_option(
            "--startup-seconds", "SECONDS", "The harness's start-up time; measured by default."
        ),
    ] = None,
    example: Annotated[bool, typer.Option("--example", help="Plan the simulated example.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For report.html and plan.json.")] = Path(
        "evalplan-report"
    ),
    as_json: common.Json = False,
) -> None:
    """How many trials should a push run, and what will it cost?"""
    if example and config:
        raise InputError("give a configuration or --example, not both.")
    settings = load_settings(
        example_path() if example else config,
        runs=runs,
        where=where,
        columns=columns,
        threshold=threshold,
        scale=scale,
        no_screening=no_screening,
        judge=judge,
        must_pass=must_pass,
        baseline_from=baseline_from,
        regression=regression,
        alpha=alpha,
        power=power,
        max_waves=max_waves,
    )
    settings = settings.replace(harness=settings.harness.replace(startup_seconds=startup_seconds))
    result = make_plan(apply_measured_timing(settings), usage=usage or None)
    report = write_text(out / "report.html", render_plan_report(result))
    write_text(out / "plan.json", result.to_json() + "\n")
    print_status(f"Wrote {report} and plan.json")
    print_result(result, as_json)


@app.command()
def power(
    cases: Annotated[list[int] | None, make_option("--cases", "N...", "The sizes to show.")] = None,
    regression: common.Regression = None,
    pass_rate: Annotated[
        str | None, make_option("--pass-rate", "FRACTION", "Without runs; 85% by default.")
    ] = None,
    flip_rate: Annotated[
        str | None, make_option("--flip-rate", "FRACTION", "Without runs; 4% by default.")
    ] = None,
    churn: Annotated[
        str | None, make_option("--churn", "FRACTION", "What a change also fixes; 2% by default.")
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, metavar="N", help="Trials of each case.")] = 1,
    alpha: common.Alpha = None,
    power: common.Power = None,
    runs: common.RunFiles = None,
    where: common.Where = None,
    baseline_from: common.BaselineFrom = None,
    columns: common.Columns = None,
    threshold: common.Threshold = None,
    scale: common.ScoreScale = None,
    no_screening: common.NoScreening = False,
    config: common.ConfigFile = None,
    as_json: common.Json = False,
) -> None:
    """What drop can two runs of some size tell apart?"""
    settings = load_settings(
        config,
        runs=runs,
        where=where,
        columns=columns,
        threshold=threshold,
        scale=scale,
        no_screening=no_screening,
        baseline_from=baseline_from,
        regression=regression,
        alpha=alpha,
        power=power,
    )
    if runs and (pass_rate or flip_rate):
        raise InputError("--runs measures the pass rate and the flip rate: give one or the other.")
    has_history = settings.suite.runs and not (pass_rate or flip_rate)
    main = fit_baseline(settings, read_suite(settings)) if has_history else None
    suite = settings.suite.replace(pass_rate=pass_rate, flip_rate=flip_rate)
    settings = settings.replace(suite=suite, goal=settings.goal.replace(churn=churn))
    print_result(build_power_table(settings, main, cases or (), repeats=repeats), as_json)


@app.command()
def select(
    cases: Annotated[
        int | None,
        make_option("--cases", "N", "By default, push_cases under [levers], or else a gate."),
    ] = None,
    trial_count: Annotated[
        int | None,
        make_option("--trials", "N", "The number of trials. Beyond one a case, they are repeats."),
    ] = None,
    seed: common.CommitSeed = None,
    alpha: common.Alpha = None,
    power: common.Power = None,
    harness: Annotated[
        str | None, make_option("--for", "HARNESS", "Print the subset as this harness takes it.")
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="The manifest, with the weights.")
    ] = MANIFEST,
    runs: common.RunFiles = None,
    where: common.Where = None,
    regression: common.Regression = None,
    baseline_from: common.BaselineFrom = None,
    columns: common.Columns = None,
    threshold: common.Threshold = None,
    scale: common.ScoreScale = None,
    no_screening: common.NoScreening = False,
    judge: common.GateJudge = None,
    must_pass: common.MustPass = None,
    config: common.ConfigFile = None,
    as_json: common.Json = False,
) -> None:
    """Choose the cases for one push.

    Prints an id for each trial, and saves a manifest for `compare`.
    """
    settings = load_settings(
        config,
        runs=runs,
        where=where,
        columns=columns,
        threshold=threshold,
        scale=scale,
        no_screening=no_screening,
        judge=judge,
        must_pass=must_pass,
        baseline_from=baseline_from,
        regression=regression,
        alpha=alpha,
        power=power,
    )
    subset, main, achieved = commands.select_subset(
        settings, cases, trial_count, seed or derive_seed()
    )
    if as_json:
        text = subset.to_json() + "\n"
    elif harness:
        text = harnesses.format_subset(harness, subset.trial_ids, main.runs)
    elif multiline := [case_id for case_id in subset.ids if case_id.splitlines() != [case_id]]:
        raise InputError(f"the id {multiline[0]!r} does not fit on one line: use --json.")
    else:
        text = "".join(f"{case_id}\n" for case_id in subset.trial_ids)
    subset.save(out)
    typer.echo(text, nl=False)
    goal = settings.goal
    regression_tested = main.judge_scale.regression if main.judge_scale else goal.regression
    notes = [
        f"{subset.summary().answer} Wrote {out}.",
        format_tier(achieved >= goal.power, achieved, regression_tested, main.scale),
        harness and harnesses.format_repeat_instructions(harness, subset.trial_ids, main.runs),
        *format_baseline_notes(main),
    ]
    print_status("\n".join(filter(None, notes)))


@app.command()
def compare(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="[BASELINE] CANDIDATE", help="The baseline defaults to the configured runs."
        ),
    ],
    baseline_where: Annotated[
        list[str] | None,
        make_option("--baseline-where", "COLUMN=VALUE", "Keep only these baseline rows."),
    ] = None,
    candidate_where: Annotated[
        list[str] | None,
        make_option("--candidate-where", "COLUMN=VALUE", "Keep only these candidate rows."),
    ] = None,
    subset: Annotated[
        Path | None,
        make_option(
            "--subset", "FILE", "The manifest; ./subset.json if the candidate ran just that."
        ),
    ] = None,
    regression: common.Regression = None,
    alpha: common.Alpha = None,
    power: common.Power = None,
    baseline_from: common.BaselineFrom = None,
    markdown: common.Markdown = None,
    junit: common.Junit = None,
    columns: common.Columns = None,
    threshold: common.Threshold = None,
    scale: common.ScoreScale = None,
    no_screening: common.NoScreening = False,
    judge: common.GateJudge = None,
    must_pass: common.MustPass = None,
    config: common.ConfigFile = None,
    as_json: common.Json = False,
) -> None:
    """Did the pass rate or the mean score drop?

    A CANDIDATE with several systems gives one table.
    Exits with 0 for clear, 1 for a regression and 3 for undecided.
    """
    settings = load_settings(
        config,
        runs=files[:-1],
        where=baseline_where,
        columns=columns,
        threshold=threshold,
        scale=scale,
        no_screening=no_screening,
        judge=judge,
        must_pass=must_pass,
        baseline_from=baseline_from,
        regression=regression,
        alpha=alpha,
        power=power,
    )
    check_output_paths(markdown=markdown, junit=junit)
    with use_options(where="--baseline-where"):
        history = read_suite(settings)
    with use_options(where="--candidate-where"):
        where = common.parse_pairs("--candidate-where", candidate_where)
        candidates = read_candidates(files[-1], settings, history, where)
    candidate = next(iter(candidates.values()))
    case_ids = {case_id for each in candidates.values() for case_id in each.case_ids}
    main = fit_baseline(settings, history, case_ids)
    manifest = Subset.load(subset) if subset else commands.find_subset(MANIFEST, main, candidate)
    if manifest and not subset:
        print_status(f"Weighting the candidate's cases by {MANIFEST}.")
    tested = candidate if len(candidates) == 1 else candidates
    result = commands.compare_push(settings, main, tested, manifest)
    print_result(result, as_json, markdown=markdown, junit=junit)


@app.command()
def backtest(
    runs: common.RunFiles = None,
    where: common.Where = None,
    regression: common.Regression = None,
    alpha: common.Alpha = None,
    power: common.Power = None,
    pushes: Annotated[
        int, typer.Option(min=1, max=10**6, metavar="N", help="Of each kind.")
    ] = 2000,
    nights: Annotated[
        int, typer.Option(min=1, metavar="N", help="The most runs to hold out.")
    ] = 12,
    seed: Annotated[str, typer.Option(metavar="TEXT", help="For the simulation.")] = "0",
    max_waves: common.MaxWaves = None,
    scheduler: Annotated[
        str | None,
        make_option("--dask", "ADDRESS", "Your Dask scheduler; all local cores by default."),
    ] = None,
    baseline_from: common.BaselineFrom = None,
    columns: common.Columns = None,
    threshold: common.Threshold = None,
    scale: common.ScoreScale = None,
    no_screening: common.NoScreening = False,
    judge: common.GateJudge = None,
    config: common.ConfigFile = None,
    as_json: common.Json = False,
) -> None:
    """Replay your own history through four ways to gate a push."""
    settings = load_settings(
        config,
        runs=runs,
        where=where,
        columns=columns,
        threshold=threshold,
        scale=scale,
        no_screening=no_screening,
        judge=judge,
        baseline_from=baseline_from,
        regression=regression,
        alpha=alpha,
        power=power,
    )
    settings = apply_measured_timing(
        settings.replace(harness=settings.harness.replace(max_waves=max_waves))
    )
    with ExitStack() as stack:
        if scheduler:
            try:
                from distributed import Client
            except ImportError:
                raise InputError(
                    "--dask needs Dask: install evalplan with its dask extra."
                ) from None
            stack.enter_context(Client(scheduler))
            stack.enter_context(joblib.parallel_config(backend="dask"))
        result = commands.run_backtest(settings, pushes=pushes, nights=nights, seed=seed)
    print_result(result, as_json)
