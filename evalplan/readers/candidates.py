"""Reading a file that may hold the results of several candidate systems."""

from pathlib import Path

import pandas as pd

from evalplan.readers.run_files import read_run_files
from evalplan.readers.runs import Where, combine_files
from evalplan.runs import Runs
from evalplan.tables.layout import find_column
from evalplan.tables.sources import Paths
from evalplan.tables.table import concat_frames, match_rows
lazy from evalplan.config import Config


def read_candidates(
    source: Paths | pd.DataFrame, config: Config, history: Runs, where: Where = None
) -> dict[str, Runs]:
    """Return the results of each system by name, scored by the rules of `history`.

    A source of one system has the name "". If the source is also a file of the history, the
    history's own system is left out, unless it is the only one.
    """
    files = read_run_files(source, config.suite.columns, history.scoring, history)
    names = ["system", *(where or ())]
    rows = concat_frames([
        pd.DataFrame({
            column: file.table.parse_text(column)
            for name in names
            if (column := find_column(file.table.frame.columns, name))
        })
        for file in files
    ])  # fmt: skip
    systems = []
    if "system" in rows and len(rows["system"].dropna().unique()) > 1:
        systems = sorted(rows.loc[match_rows(rows, where, str(source)), "system"].dropna().unique())
    if len(systems) < 2:
        return {"": combine_files(files, where, history.scoring, history)}
    if isinstance(source, str | Path) and _is_history_source(Path(source), config):
        own = set(history.table.get("system", pd.Series()).dropna().unique())
        systems = [name for name in systems if name not in own]
    return {
        name: combine_files(files, {**(where or {}), "system": name}, history.scoring, history)
        for name in systems
    }


def _is_history_source(path: Path, config: Config) -> bool:
    return any(path.resolve().is_relative_to(each.resolve()) for each in config.suite.runs)
