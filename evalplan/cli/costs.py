"""`evalplan cost`."""

from pathlib import Path
from typing import Annotated

import typer

from evalplan.cli import common
from evalplan.cli.common import make_option, parse_pairs
from evalplan.cli.messages import use_options
from evalplan.errors import InputError
lazy from evalplan.config import load_config
lazy from evalplan.costs import cost as report
lazy from evalplan.readers.runs import read_suite
lazy from evalplan.readers.usage import read_usage
lazy from evalplan.reporting.costs.dashboard import render_dashboard
lazy from evalplan.tables.output import write_text

_SLOW_USAGE_BYTES = 2**28  # Summing more takes over a second, so a status line is printed.

app = typer.Typer()


@app.command()
def cost(
    usage: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="USAGE",
            help="Ledgers, tables, spans or harness files; `usage` under [spend] by default.",
            show_default=False,
        ),
    ] = None,
    rates: Annotated[
        Path | None, make_option("--rates", "FILE", "A TOML file with [rates.MODEL] tables.")
    ] = None,
    html: Annotated[Path | None, make_option("--html", "FILE", "Write the dashboard here.")] = None,
    where: common.Where = None,
    columns: common.Columns = None,
    runs: Annotated[
        list[str] | None,
        make_option("--runs", "PATH", "Results, for the pass rate beside the spend. Repeatable."),
    ] = None,
    runs_where: Annotated[
        list[str] | None, make_option("--runs-where", "COLUMN=VALUE", "--where, for the results.")
    ] = None,
    config: common.ConfigFile = None,
    as_json: common.Json = False,
) -> None:
    """What did the recorded calls cost, and where did it go?"""
    settings = common.load_settings(config, runs=runs, where=runs_where)
    if not (source := usage or settings.spend.usage):
        raise InputError(
            "Name the usage to price, as in `evalplan cost ledger`, or set `usage` under [spend] "
            "in evalplan.toml."
        )
    model_rates = settings.rates
    if rates and not (model_rates := load_config(rates).rates):
        raise InputError(f"{rates}: there is no [rates.MODEL] table in this file.")
    events = read_usage(
        source, parse_pairs("--where", where), columns=parse_pairs("--column", columns)
    )
    if events.byte_count > _SLOW_USAGE_BYTES:
        common.print_status(f"Summing {events.byte_count / 2**30:.1f} GiB of usage...")
    with use_options(where="--runs-where", columns=None):  # --where and --column are the usage's.
        results = read_suite(settings) if settings.suite.runs else None
    result = report.cost(events, model_rates, runs=results)
    if html:
        common.print_status(f"Wrote {write_text(html, render_dashboard(result))}")
    common.print_result(result, as_json)
