"""`evalplan gate` and `evalplan run`: the commands that start the user's harness."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
lazy from rich.console import Console

from evalplan.cli import common
from evalplan.cli.common import make_option
from evalplan.errors import InputError
lazy from evalplan.config import Config
lazy from evalplan.execution import events
lazy from evalplan.execution.gate import gate_command
lazy from evalplan.execution.rerun import build_rerun_command, format_command_options
lazy from evalplan.execution.suite import rerun_cases, run_suite
lazy from evalplan.reporting.execution import format_event
lazy from evalplan.reporting.pull_request import check_output_paths

app = typer.Typer()

Command = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="-- COMMAND",
        help="The command that runs your suite; `command` under [harness] by default.",
        show_default=False,
    ),
]
HarnessName = Annotated[
    str | None,
    make_option(
        "--harness",
        "NAME",
        "inspect, promptfoo, lm-eval, deepeval, pydantic-evals, pytest or custom.",
    ),
]
Timeout = Annotated[
    float | None,
    make_option("--timeout", "SECONDS", "For one start of the harness; 1800 by default."),
]
CasesCommand = Annotated[
    str | None, make_option("--cases-command", "COMMAND", "Prints the suite's current cases.")
]
CasesFile = Annotated[
    Path | None, make_option("--cases-file", "FILE", "Lists the suite's current cases.")
]


@app.command("gate")
def run_gate(
    command: Command = None,
    runs: common.RunFiles = None,
    harness: HarnessName = None,
    base: Annotated[
        str | None, make_option("--base", "REF", "Confirm an alarm on the merge base with REF.")
    ] = None,
    base_setup: Annotated[
        str | None, make_option("--base-setup", "COMMAND", "Prepares the base's worktree.")
    ] = None,
    base_command: Annotated[
        str | None, make_option("--base-command", "COMMAND", "Runs the suite on the base.")
    ] = None,
    no_base: Annotated[bool, typer.Option("--no-base", help="Ignore the configured base.")] = False,
    must_pass: common.MustPass = None,
    cases_command: CasesCommand = None,
    cases_file: CasesFile = None,
    regression: common.Regression = None,
    alpha: common.Alpha = None,
    power: common.Power = None,
    max_cases: Annotated[
        int | None, make_option("--max-cases", "N", "End undecided before running more trials.")
    ] = None,
    max_dollars: Annotated[
        float | None, make_option("--max-dollars", "AMOUNT", "End undecided before spending more.")
    ] = None,
    max_seconds: Annotated[
        float | None, make_option("--max-seconds", "SECONDS", "End undecided after this long.")
    ] = None,
    timeout: Timeout = None,
    max_waves: common.MaxWaves = None,
    judge: common.GateJudge = None,
    startup_seconds: Annotated[
        float | None,
        make_option("--startup-seconds", "SECONDS", "The harness's start-up; measured by default."),
    ] = None,
    seed: common.CommitSeed = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Do not resume a gate, or reuse the base's trials.")
    ] = False,
    markdown: common.Markdown = None,
    junit: common.Junit = None,
    baseline_from: common.BaselineFrom = None,
    where: common.Where = None,
    columns: common.Columns = None,
    threshold: common.Threshold = None,
    scale: common.ScoreScale = None,
    no_screening: common.NoScreening = False,
    config_file: common.ConfigFile = None,
    as_json: common.Json = False,
) -> None:
    """Run cases in waves until the push can be decided.

    Exits with 0 for clear, 1 for a regression and 3 for undecided.
    """
    reading = {"runs": runs, "where": where, "threshold": threshold, "scale": scale}
    config = common.load_settings(
        config_file,
        **reading,  # type: ignore[arg-type]
        columns=columns,
        no_screening=no_screening,
        max_waves=max_waves,
        judge=judge,
        must_pass=must_pass,
        baseline_from=baseline_from,
        regression=regression,
        alpha=alpha,
        power=power,
    )
    config = _apply_harness_options(config, command, harness, timeout, cases_command, cases_file)
    settings = config.gate.replace(
        base="" if no_base else base,
        base_setup=common.split_command("--base-setup", base_setup),
        base_command=common.split_command("--base-command", base_command),
    )
    if (base_setup or base_command) and not settings.base:
        raise InputError("--base-setup and --base-command need --base REF.")
    config = config.replace(
        gate=settings, harness=config.harness.replace(startup_seconds=startup_seconds)
    )
    check_output_paths(markdown=markdown, junit=junit)
    with _show_progress() as on_event:
        verdict = gate_command(
            config.harness.command,
            config=config,
            seed=seed or None,
            max_cases=max_cases,
            max_dollars=max_dollars,
            max_seconds=max_seconds,
            fresh=fresh,
            output_paths=[path for path in (markdown, junit) if path],
            on_event=on_event,
        )
    if verdict.baseline is None and config.gate.judge:
        common.print_status(f"Drops are as the judge {config.gate.judge} measures them.")
    options = _format_options(
        **reading,
        column=columns,
        config=config_file,
        harness=harness,
        cases_command=cases_command,
        cases_file=cases_file,
    )
    options += format_command_options(command or (), os.environ)
    verdict = replace(verdict, rerun_command=build_rerun_command(verdict, options))
    common.print_result(verdict, as_json, markdown=markdown, junit=junit)


@app.command("run")
def run_harness(
    command: Command = None,
    cases: Annotated[
        list[str] | None,
        make_option("--cases", "ID...", "Run only these, and leave the history unchanged."),
    ] = None,
    repeats: Annotated[
        int, make_option("--repeats", "N", "The number of trials of each case; 1 by default.")
    ] = 1,
    runs: common.RunFiles = None,
    harness: HarnessName = None,
    cases_command: CasesCommand = None,
    cases_file: CasesFile = None,
    timeout: Timeout = None,
    where: common.Where = None,
    columns: common.Columns = None,
    threshold: common.Threshold = None,
    scale: common.ScoreScale = None,
    config_file: common.ConfigFile = None,
    as_json: common.Json = False,
) -> None:
    """Run the whole suite and add it to the history, or rerun some cases.

    Exits with 0 whether or not the cases pass.
    """
    config = common.load_settings(
        config_file, runs=runs, where=where, columns=columns, threshold=threshold, scale=scale
    )
    config = _apply_harness_options(config, command, harness, timeout, cases_command, cases_file)
    with _show_progress() as on_event:
        result = (
            rerun_cases(config, cases, repeats, on_event=on_event)
            if cases
            else run_suite(config, repeats, on_event=on_event)
        )
    common.print_result(result, as_json)


def _apply_harness_options(
    config: Config,
    command: list[str] | None,
    harness: str | None,
    timeout: float | None,
    cases_command: str | None,
    cases_file: Path | None,
) -> Config:
    settings = config.harness.replace(
        name=harness, command=command or None, timeout_seconds=timeout
    )
    if not settings.command:
        raise InputError(
            "Give the command that runs your suite: after `--`, as in -- pytest evals, or as "
            "`command` under [harness] in evalplan.toml."
        )
    gate = config.gate
    if cases_command or cases_file:  # Either option replaces both configured sources.
        words = common.split_command("--cases-command", cases_command) or ()
        gate = gate.model_copy(update={"cases_command": words, "cases_file": cases_file})
    if gate.cases_command and gate.cases_file:
        raise InputError("Give either `cases_command` or `cases_file`, and not both.")
    return config.replace(harness=settings, gate=gate)


def _format_options(**values: Any) -> list[str]:
    """Return the options that were given, as `evalplan run` takes them."""
    words = []
    for name, value in values.items():
        option = f"--{name.replace('_', '-')}"
        if isinstance(value, tuple):
            words += [option, *(f"{item:g}" for item in value)]
        elif value is not None:
            words += [
                f"{option}={item}" for item in (value if isinstance(value, list) else [value])
            ]
    return words


@contextmanager
def _show_progress() -> Iterator[events.EventCallback]:
    """Yield a callback that prints each event, and shows a spinner while the harness runs."""
    with ExitStack() as spinner:

        def print_event(event: events.Event) -> None:
            spinner.close()
            common.print_status(format_event(event))
            if isinstance(event, events.WaveStarted | events.SuiteStarted):
                spinner.enter_context(Console(stderr=True).status("Waiting for the harness"))

        yield print_event
