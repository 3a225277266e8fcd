"""`evalplan init`: a configuration, and notebooks, for any results that a team already has."""

from pathlib import Path
from typing import Annotated

import typer

from evalplan.cli import common
lazy from evalplan.reporting.starter import write_starter_files

app = typer.Typer()


@app.command("init")
def run_init(
    directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="Where your past results are, or will be.")
    ] = Path(),
    notebooks: Annotated[
        bool, typer.Option("--notebooks", help="Also write the notebooks, set to your files.")
    ] = False,
    command: Annotated[
        str | None,
        common.make_option("--command", "COMMAND", "What runs your suite, such as 'pytest evals'."),
    ] = None,
    where: common.Where = None,
    columns: common.Columns = None,
    threshold: common.Threshold = None,
    scale: common.ScoreScale = None,
    as_json: common.Json = False,
) -> None:
    """Write evalplan.toml here, for any results in a directory. Nothing is overwritten."""
    result = write_starter_files(
        directory,
        notebooks=notebooks,
        command=common.split_command("--command", command),
        where=common.parse_pairs("--where", where),
        columns=common.parse_pairs("--column", columns),
        threshold=threshold,
        scale=scale,
    )
    common.print_result(result, as_json)
