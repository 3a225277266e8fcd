"""The command line. Commands import the heavy libraries only when they run."""

import sys
from typing import Annotated, Any
lazy from importlib import metadata

import typer
from typer.core import TyperGroup

from evalplan.cli import costs, gate, history, init, judges, pushes
from evalplan.cli.common import ERROR_STATUS, print_error
from evalplan.cli.messages import format_error
from evalplan.cli.streams import escape_unencodable_output, ignore_closed_pipes
from evalplan.errors import HarnessError
from evalplan.execution.signals import interrupt_on_termination

# Options that take several values, so that a shell's glob works after them.
_VARIADIC_OPTIONS = ("--runs", "--usage", "--cases")


class _CommandGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Report errors here, because Typer exits with status 1 on EOFError and on EPIPE."""
        try:
            return super().invoke(ctx)
        except (ValueError, HarnessError, OSError, EOFError) as error:
            options = {
                str(parameter.name): parameter.opts[0]
                for parameter in self.commands[ctx.invoked_subcommand].params
                if parameter.opts[0].startswith("--")
            }
            print_error(format_error(error, options))
            raise typer.Exit(ERROR_STATUS) from None


app = typer.Typer(
    cls=_CommandGroup,
    help="How many eval cases a push needs, what they cost, and a gate that stops early.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for module in (init, pushes, gate, history, judges, costs):
    app.add_typer(module.app)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"evalplan {metadata.version('evalplan')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version and exit.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def _expand_variadic_options(arguments: list[str]) -> list[str]:
    """Return `arguments` with `--runs a b` rewritten as `--runs a --runs b`."""
    expanded: list[str] = []
    option = None
    for index, argument in enumerate(arguments):
        if argument == "--":
            return expanded + arguments[index:]
        if argument.startswith("-") or argument.endswith(".toml"):
            option = argument if argument in _VARIADIC_OPTIONS else None
        elif option and expanded[-1] != option:
            expanded.append(option)
        expanded.append(argument)
    return expanded


def main() -> None:
    """Run a command. No failure may end in status 1, which CI would read as a regression."""
    with ignore_closed_pipes(), interrupt_on_termination():
        escape_unencodable_output()
        try:
            app(_expand_variadic_options(sys.argv[1:]), prog_name="evalplan")
        except Exception as error:
            print_error(f"unexpected {type(error).__name__}: {error}")
            sys.exit(ERROR_STATUS)
