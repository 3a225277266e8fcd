"""The sheet that a labeller fills in for a chosen slice."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from evalplan.config import Config
from evalplan.errors import InputError, format_list
from evalplan.judges.columns import find_judge, list_judges, require_judge
from evalplan.judges.returned_sheet import LABEL_COLUMN
from evalplan.judges.score_levels import round_scores
from evalplan.judges.scoring import resolve_scoring
from evalplan.judges.slices import Slice, choose_slice
from evalplan.judges.study import get_answer_ids
from evalplan.readers.labels import LABEL_COLUMNS, parse_labels, read_label_tables
from evalplan.stats.seeds import make_rng
from evalplan.tables.layout import find_column
from evalplan.tables.output import write_csv
from evalplan.tables.sources import Paths
from evalplan.tables.table import Table, match_rows
from evalplan.tables.workbooks import write_workbook

# Only known names are shown by default, because a column such as `reasoning` reveals a verdict.
TEXT_COLUMNS = (
    *("question", "query", "prompt", "input", "user_input", "instruction"),
    *("context", "contexts", "retrieved_contexts", "passage"),
    *("expected", "expected_answer", "expected_output", "reference_answer", "ground_truth"),
    *("answer", "response", "output", "actual_output", "completion"),
)


@dataclass(frozen=True)
class LabelSheet:
    """A slice, and the `rows` that the labeller sees: ids, text and a `human` column."""

    subset: Slice
    rows: pd.DataFrame

    def save(self, path: str | Path) -> Path:
        """Write the sheet to `path` and the manifest beside it. Return the manifest's path."""
        path = Path(path)
        if (suffix := path.suffix.lower()) not in (".csv", ".xlsx"):
            raise InputError(f"The sheet must be a .csv or an .xlsx file, not {path}.")
        manifest_path = path.with_suffix(".json")
        for output_path in (path, manifest_path):
            if output_path.exists():
                raise InputError(
                    f"{output_path} exists, and may belong to paid labels. Choose another path."
                )
        if suffix == ".csv":
            write_csv(path, self.rows)
        else:
            write_workbook(path, self.rows, self.subset.text_columns)
        return self.subset.save(manifest_path)


def build_label_sheet(
    verdicts: Paths | pd.DataFrame,
    config: Config,
    n: int,
    *,
    judge: str | None = None,
    show: Sequence[str] = (),
    scale: tuple[float, float] | None = None,
    threshold: float | None = None,
    seed: int | str = 0,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> LabelSheet:
    """Choose `n` answers to label for `judge`: by default the cheap judge, or else the first.

    `show` names the columns of text for the labeller. The default is those in `TEXT_COLUMNS`.
    """
    tables = read_label_tables(verdicts, columns)
    shown = _find_text_columns(tables, show, judge or config.judge.cheap_model, config.judge.model)
    texts = _collect_texts(tables, shown, where)
    unfiltered = [name for name in shown if not find_column(where or {}, name)]
    labels = parse_labels(
        [replace(t, frame=t.frame.drop(columns=unfiltered, errors="ignore")) for t in tables], where
    )
    human = find_judge(labels, LABEL_COLUMN)
    hidden = labels.drop(columns=[human, *shown], errors="ignore")
    if judge:
        judge = require_judge(hidden, judge)
    else:
        judges = (name for name in list_judges(hidden) if hidden[name].notna().any())
        judge = find_judge(hidden, config.judge.cheap_model) or next(judges, None)
    if judge is None:
        raise InputError("There are no verdicts to choose a slice from.")
    scoring = resolve_scoring(hidden, config, None, [judge], scale=scale, threshold=threshold)
    empty = [name for name in list_judges(hidden) if hidden[name].isna().all()]
    hidden = hidden.drop(columns=[*scoring.find_unrelated_columns(hidden, [judge]), *empty])
    known = scoring.combine_criteria(scoring.convert(hidden))
    if scoring.scale:
        names = list_judges(known)
        encoded = round_scores(known[names].to_numpy().T, scoring.scale)
        levels = np.append(encoded.levels, np.nan)  # The last is for a missing score's code, -1.
        known[names] = levels[np.transpose(encoded.columns)]
    subset = choose_slice(known[sorted(known, key=lambda name: name != judge)], n, seed)

    indexes = pd.Index(subset.ids).get_indexer(get_answer_ids(labels))
    rows = np.flatnonzero(indexes >= 0)
    rows = rows[np.argsort(_draw_positions(subset, seed)[indexes[rows]], kind="stable")]
    hidden = hidden.iloc[rows].assign(weight=np.array(subset.weights)[indexes[rows]]).reset_index()
    keys = hidden.filter(["item_id", "criterion"])
    sheet = keys.join(_look_up_texts(texts, keys))
    sheet[LABEL_COLUMN] = labels[human].iloc[rows].convert_dtypes().array if human else None
    return LabelSheet(replace(subset, rows=hidden, text_columns=tuple(shown)), sheet)


def _draw_positions(subset: Slice, seed: int | str) -> np.ndarray:
    """Return a random order in which any top part of the sheet has its fraction of each stratum."""
    strata = pd.Series(subset.strata).groupby(list(subset.strata))
    ranks = strata.cumcount() + make_rng(seed).random(len(subset.ids))
    return (ranks / strata.transform("size")).to_numpy()


def _find_text_columns(
    tables: Sequence[Table], show: Sequence[str], *judges: str | None
) -> list[str]:
    names = list(dict.fromkeys(name for table in tables for name in table.frame))
    hidden = {find_column(names, name) for name in (*judges, LABEL_COLUMN) if name}
    candidates = [name for name in names if name not in (*LABEL_COLUMNS, *hidden)]
    if not show:
        return [name for name in candidates if find_column(TEXT_COLUMNS, name)]
    for name in show:
        if not find_column(candidates, name):
            raise InputError(
                f"`show` has {name!r}, which is not a column of text. The candidates are "
                f"{format_list(candidates, 20) or 'none'}."
            )
    return list(dict.fromkeys(find_column(candidates, name) or name for name in show))


def _collect_texts(
    tables: Sequence[Table], shown: Sequence[str], where: Mapping[str, str] | None
) -> pd.DataFrame:
    """Return the ids and the shown columns of the rows that match `where`."""
    names = ["item_id", "criterion", *shown]
    rows = pd.concat(
        pd.DataFrame({name: table.parse_text(name) for name in table.frame}).astype(object)
        for table in tables
    )
    return rows[match_rows(rows, where, tables[0].source)].filter(names)


def _look_up_texts(texts: pd.DataFrame, keys: pd.DataFrame) -> pd.DataFrame:
    """Return each row's text: that of its criterion, or else that of its item."""

    def look_up(names: list[str]) -> pd.DataFrame:
        def build_keys(frame: pd.DataFrame) -> np.ndarray:
            joined = map(repr, frame[names].astype(object).fillna("").itertuples(index=False))
            return np.array([unicodedata.normalize("NFC", key) for key in joined])

        values = texts.drop(columns=["item_id", "criterion"], errors="ignore")
        return (
            values.groupby(build_keys(texts)).first().reindex(build_keys(keys)).set_axis(keys.index)
        )

    return look_up(list(keys)).fillna(look_up(["item_id"]))
