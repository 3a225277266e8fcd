import json
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from evalplan.reporting.numbers import (
    format_count,
    format_dollars,
    format_duration,
    format_percent,
    format_points,
)
from evalplan.reporting.summary import Summary, SummaryTable
from evalplan.results import Result
from evalplan.tables.output import write_csv, write_text

TEXT = "<b>x</b> [red]y[/red] | @team `evalplan <i>` \x1b[2J\nz"


@dataclass(frozen=True, repr=False)
class Example(Result):
    money: Decimal = Decimal("1E-7")
    unknown: float = np.nan
    size: int = np.int64(3)

    def summary(self):
        return Summary(
            TEXT, [(TEXT, TEXT)], [SummaryTable(TEXT, [TEXT, "n"], [[TEXT, "1"]])], [TEXT]
        )


def test_text_stays_text():
    html, markdown, terminal = Example()._repr_html_(), Example().to_markdown(), str(Example())
    assert "<b>" not in html and "<i>" not in html and html.count("&lt;b&gt;") == 7
    assert markdown.count(r"\<b\>x\</b\> \[red\]y\[/red\] \| ") == 7 and "@team" not in markdown
    assert "[red]y[/red]" in terminal and "\x1b" not in terminal


def test_exports():
    assert json.loads(Example().to_json()) == {"money": "0.0000001", "unknown": None, "size": 3}
    assert Example().to_frame()["size"].tolist() == [3]


@pytest.mark.parametrize(
    ("shown", "words"),
    [
        (format_percent(0.9999), ">99%"),
        (format_percent(0.0001), "<1%"),
        (format_points(-0.0001), "0 points"),
        (format_points(0.01), "1 point"),
        (format_dollars(Decimal("2992.5")), "$2,993"),
        (format_dollars(0.008551), "$0.00855"),
        (format_dollars(-0.05), "-$0.05"),
        (format_duration(3200), "53 min"),
        (format_count(1200, "case"), "1,200 cases"),
    ],
)
def test_numbers(shown, words):
    assert shown == words


def test_a_spreadsheet_runs_nothing(tmp_path):
    path = write_csv(tmp_path / "a.csv", pd.DataFrame({"=id": ["=1+1", "@x"], "drop": [-1, 2]}))
    assert path.read_text().splitlines() == ["'=id,drop", "'=1+1,-1", "'@x,2"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = write_text(tmp_path / "plan.json", "old")
    with pytest.raises(UnicodeError):
        write_text(path, "new \ud800")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("plan.json", "old")]
