"""One self-contained HTML page: a summary, then sections with figures and tables."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from evalplan.plots.style import Plot, render_image
from evalplan.reporting.render import load_templates
from evalplan.reporting.summary import Summary, SummaryTable


@dataclass(frozen=True)
class Section:
    heading: str
    text: str = ""
    plots: Sequence[Plot] = ()
    facts: Sequence[tuple[str, str]] = ()
    tables: Sequence[SummaryTable] = ()
    notes: Sequence[str] = ()


def render_page(title: str, summary: Summary, sections: Sequence[Section]) -> str:
    rendered = [
        (section, [base64.b64encode(render_image(plot, "svg")).decode() for plot in section.plots])
        for section in sections
    ]
    template = load_templates().get_template("report.html")
    return template.render(title=title, summary=summary, sections=rendered)
