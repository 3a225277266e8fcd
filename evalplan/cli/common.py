"""The options, output and exit statuses that commands share."""

import shlex
from pathlib import Path
from typing import Annotated, NoReturn, cast

import typer
lazy from rich.console import Console

from evalplan.errors import InputError
lazy from evalplan.config import Config, load_config
lazy from evalplan.reporting.pull_request import DecisionResult, write_summaries
lazy from evalplan.reporting.render import print_summary
lazy from evalplan.results import Result

# Longer lines of prose are hard to read on a wide terminal.
_MAX_CONSOLE_WIDTH = 100
ERROR_STATUS = 2
DECISION_STATUS = {
    "clear": 0,
    "holds": 0,
    "regression": 1,
    "drifted": 1,
    "stale": 1,
    "unfit": 1,
    "undecided": 3,
}


def make_option(name: str, metavar: str, help: str) -> typer.models.OptionInfo:
    return typer.Option(name, metavar=metavar, help=help, show_default=False)


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
ConfigFile = Annotated[
    Path | None, make_option("--config", "FILE", "The configuration; ./evalplan.toml by default.")
]
RunFiles = Annotated[
    list[str] | None, make_option("--runs", "PATH...", "Past results: files, directories or globs.")
]
Where = Annotated[
    list[str] | None, make_option("--where", "COLUMN=VALUE", "Keep only these rows. Repeatable.")
]
Columns = Annotated[
    list[str] | None,
    make_option("--column", "NAME=YOURS", "Read your column as evalplan's NAME. Repeatable."),
]
Threshold = Annotated[
    float | None, make_option("--threshold", "SCORE", "The lowest score that counts as a pass.")
]
ScoreScale = Annotated[
    tuple[float, float] | None,
    make_option("--scale", "LOW HIGH", "The range of the scores. The metric is then their mean."),
]
MaxWaves = Annotated[
    int | None,
    make_option("--max-waves", "N", "The maximum number of waves; 8 by default."),
]
GateJudge = Annotated[
    str | None,
    make_option("--judge", "NAME", "The judge that grades the push and the baseline."),
]
MustPass = Annotated[
    list[str] | None,
    make_option("--must-pass", "COLUMN=VALUE", "These cases must keep passing. Repeatable."),
]
NoScreening = Annotated[
    bool, typer.Option("--no-screening", help="Keep outliers and runs before a change point.")
]
BaselineFrom = Annotated[
    str | None, make_option("--baseline-from", "RUN_ID", "Restart the baseline from this run.")
]
Regression = Annotated[
    str | None,
    make_option("--regression", "FRACTION", "The drop to detect; 0.08 or 8% by default."),
]
Alpha = Annotated[
    str | None, make_option("--alpha", "FRACTION", "The maximum false-alarm rate; 5% by default.")
]
Power = Annotated[
    str | None, make_option("--power", "FRACTION", "The chance of detecting it; 80% by default.")
]
Markdown = Annotated[
    Path | None, make_option("--markdown", "FILE", "Save a summary for the pull request.")
]
Junit = Annotated[Path | None, make_option("--junit", "FILE", "Save JUnit XML.")]
CommitSeed = Annotated[
    str | None, make_option("--seed", "TEXT", "Chooses the cases; the code's state by default.")
]
Seed = Annotated[str, make_option("--seed", "TEXT", "A number, or any text such as a commit hash.")]


def parse_pairs(option: str, pairs: list[str] | None) -> dict[str, str] | None:
    """Return `["a=b"]` as `{"a": "b"}`, or None when the option was not used."""
    for text in pairs or ():
        if "=" not in text:
            raise InputError(f"{option} takes NAME=VALUE, not {text!r}.")
    return dict(text.split("=", 1) for text in pairs) if pairs else None


def split_command(option: str, text: str | None) -> tuple[str, ...] | None:
    """Split `text` as a shell would. No shell runs it, so an operator would be an argument."""
    try:
        words = None if text is None else tuple(shlex.split(text))
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None
    if {"&&", "||", "|", ";", ">"}.intersection(words or ()):
        script = shlex.quote(shlex.join(["sh", "-c", text or ""]))
        raise InputError(f"{option} is run without a shell. To use one, write {option} {script}.")
    return words


def load_settings(
    path: Path | None,
    *,
    runs: list[str] | None = None,
    where: list[str] | None = None,
    columns: list[str] | None = None,
    threshold: float | None = None,
    scale: tuple[float, float] | None = None,
    baseline_from: str | None = None,
    no_screening: bool = False,
    max_waves: int | None = None,
    judge: str | None = None,
    must_pass: list[str] | None = None,
    regression: str | None = None,
    alpha: str | None = None,
    power: str | None = None,
) -> Config:
    """Return the configuration at `path`, overridden by the options that were given."""
    config = load_config(path)
    selectors = dict(config.gate.must_pass)  # The option adds to these, and never unprotects one.
    for text in must_pass or ():
        for column, value in (parse_pairs("--must-pass", [text]) or {}).items():
            selectors[column] = (*selectors.get(column, ()), value)
    config = config.replace(gate=config.gate.replace(judge=judge, must_pass=selectors or None))
    suite = config.suite.replace(
        runs=runs or None,
        where=parse_pairs("--where", where),
        columns=parse_pairs("--column", columns),
        threshold=threshold,
        scale=scale,
        baseline_from=baseline_from,
        screening=False if no_screening else None,
    )
    goal = config.goal.replace(regression=regression, alpha=alpha, power=power)
    return config.replace(
        suite=suite, goal=goal, harness=config.harness.replace(max_waves=max_waves)
    )


def print_result(
    result: Result, as_json: bool, *, markdown: Path | None = None, junit: Path | None = None
) -> NoReturn:
    """Print a result, write its summaries, and exit with the status of its decision, if any.

    The result is printed first, so that a failure to write a summary cannot lose it.
    """
    if as_json:
        typer.echo(result.to_json())
    else:
        console = Console(highlight=False)
        console.width = min(console.width, _MAX_CONSOLE_WIDTH)
        print_summary(result.summary(), console)
    if markdown or junit:
        write_summaries(cast("DecisionResult", result), markdown=markdown, junit=junit)
    raise typer.Exit(DECISION_STATUS.get(getattr(result, "decision", ""), 0))


def print_status(message: str) -> None:
    """Print to standard error, without control characters, so that standard output stays data."""
    typer.echo("".join(c if c.isprintable() or c == "\n" else " " for c in message), err=True)


def print_error(message: str) -> None:
    print_status(f"evalplan: {message}")
