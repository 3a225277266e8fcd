"""A summary as terminal text, HTML or Markdown."""

import io
import re
from functools import cache

import jinja2
import rich.console
import rich.table
from markupsafe import Markup, escape
from rich.text import Text

from evalplan.reporting.summary import Summary, SummaryTable

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_COMMAND = re.compile(r"`(evalplan [^`]*|--[a-z][^`]*)`")
# Each of these can open a link, tag, table cell, mention, formula or emphasis on GitHub.
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#!]")
_AUTOLINK = re.compile(r"@|(?<=:)/(?=/)|(?<=www)\.|#(?=\d)", re.IGNORECASE)


def strip_control_characters(text: str) -> str:
    """Return `text` without line breaks or terminal control codes."""
    return _CONTROL.sub(" ", text)


def print_summary(summary: Summary, console: rich.console.Console) -> None:
    console.print(Text(strip_control_characters(summary.answer), style="bold"))
    if summary.facts:
        grid = rich.table.Table.grid(padding=(0, 2), pad_edge=True)
        grid.add_column(style="cyan")
        grid.add_column(overflow="fold")
        for fact in summary.facts:
            grid.add_row(*(Text(strip_control_characters(cell)) for cell in fact))
        console.print()
        console.print(grid)
    for table in summary.tables:
        console.print()
        console.print(Text(strip_control_characters(table.title), style="bold"))
        console.print(_build_terminal_table(table))
    if summary.notes:
        notes = rich.table.Table.grid(padding=(0, 1))
        notes.add_column()
        notes.add_column(overflow="fold")
        for note in summary.notes:
            notes.add_row("-", Text(strip_control_characters(note)))
        console.print()
        console.print(notes)


def _build_terminal_table(table: SummaryTable) -> rich.table.Table:
    rendered = rich.table.Table(box=None, header_style="cyan", padding=(0, 0, 0, 2))
    for index, name in enumerate(table.header):
        justify: rich.console.JustifyMethod = "left" if index < table.labels else "right"
        rendered.add_column(Text(strip_control_characters(name)), justify=justify, overflow="fold")
    for row in table.rows:
        rendered.add_row(*(Text(strip_control_characters(cell)) for cell in row))
    return rendered


def render_text(summary: Summary) -> str:
    buffer = io.StringIO()
    console = rich.console.Console(file=buffer, width=88, color_system=None, force_jupyter=False)
    print_summary(summary, console)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _mark_commands(text: str) -> Markup:
    """Return `text` escaped, with each evalplan command or option in it set as code."""
    return Markup(_COMMAND.sub(r"<code>\1</code>", str(escape(text))))


def _get_wrapping_class(cell: str) -> str:
    """Return the CSS class that keeps `100 s` on one line, or lets a long id break."""
    return "short" if len(cell) < 9 else "long" if re.search(r"\S{17}", cell) else ""


@cache
def load_templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evalplan.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(commands=_mark_commands, wrapping=_get_wrapping_class)
    return environment


def render_html(summary: Summary) -> str:
    return load_templates().get_template("notebook.html").render(summary=summary)


def _escape_markdown(text: str) -> str:
    # A zero-width space keeps GitHub from turning an id into a mention or a link.
    unlinked = _AUTOLINK.sub("\\g<0>\u200b", strip_control_characters(text))
    return _MARKDOWN.sub(r"\\\g<0>", unlinked)


def render_markdown(summary: Summary) -> str:
    text = _escape_markdown
    blocks = [f"**{text(summary.answer)}**"]
    blocks.append("\n".join(f"- **{text(name)}:** {text(value)}" for name, value in summary.facts))
    for table in summary.tables:
        rule = [":--" if i < table.labels else "--:" for i in range(len(table.header))]
        header, *rows = ([text(cell) for cell in row] for row in [table.header, *table.rows])
        blocks.append(f"#### {text(table.title)}")
        blocks.append("\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows]))
    blocks += [f"> {text(note)}" for note in summary.notes]
    return "\n\n".join(block for block in blocks if block) + "\n"
