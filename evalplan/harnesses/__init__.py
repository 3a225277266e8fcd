"""Eval harness adapters: the registry, and reading a file through the adapter that detects it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from evalplan.errors import InputError, format_list
from evalplan.harnesses import recorded
from evalplan.harnesses.base import Harness, ResultFile, Row
from evalplan.harnesses.deepeval import DeepEval
from evalplan.harnesses.inspect_ai import Inspect
from evalplan.harnesses.junit import JUnit
from evalplan.harnesses.lm_eval import LmEval
from evalplan.harnesses.promptfoo import Promptfoo
from evalplan.harnesses.pydantic_evals import PydanticEvals
from evalplan.harnesses.pytest import Pytest
from evalplan.runs import Runs
from evalplan.tables.layout import normalize_name
from evalplan.tables.table import Table

#: The first adapter that recognizes a file reads it.
HARNESSES: tuple[Harness, ...] = (
    Inspect(),
    Promptfoo(),
    LmEval(),
    DeepEval(),
    Pytest(),
    PydanticEvals(),
    JUnit(),
)
#: The columns from which adapters build a selector.
SELECTION_COLUMNS = ("selector", "test_file", "has_sampled_fewshot")
_REQUIRED_USAGE_COLUMNS = ("run_id", "role", "model", "input_tokens", "output_tokens")
_QUALIFIED_ID_COLUMNS = ("long_id", "variant_id")
_MALFORMED_ERRORS = (
    LookupError, TypeError, AttributeError, ValueError, ArithmeticError, RecursionError,
)  # fmt: skip


def get_harness(name: str) -> Harness:
    """Return the adapter with this name or alias."""
    for harness in HARNESSES:
        if normalize_name(name) in map(normalize_name, (harness.name, *harness.aliases)):
            return harness
    names = format_list((harness.name for harness in HARNESSES), len(HARNESSES))
    raise InputError(f"Unknown harness {name!r}. The known ones are {names}.")


def format_subset(name: str, ids: Sequence[str], runs: Runs) -> str:
    """Return the selector of `ids` for the harness called `name`, ending in a line break.

    If an id occurs more than once, `format_repeat_instructions` says how to run its repeats.
    """
    return get_harness(name).subset_text(ids, runs)


def format_repeat_instructions(name: str, ids: Sequence[str], runs: Runs) -> str:
    """Return how to make the harness run the repeats in `ids`, or "" if there are none."""
    return get_harness(name).describe_repeats(ids, runs) if len(set(ids)) < len(ids) else ""


def is_companion(path: Path) -> bool:
    """Return whether `path` is a summary or an index that a harness saves beside its results."""
    return any(harness.is_companion(path) for harness in HARNESSES)


def read_results_table(path: Path) -> Table | None:
    """Return the results in a harness's file, possibly empty, or None for any other file."""
    frame = _read_frame(path, "results", _list_result_rows)
    if frame is None or frame.empty:
        return None if frame is None else Table(frame, str(path))
    frame = frame.loc[:, frame.notna().any() | (frame.columns == "passed")]
    frame.index = [f"case {case_id!r}" for case_id in frame["case_id"]]
    if "criterion" in frame:
        frame.index += [f", {name}" if isinstance(name, str) else "" for name in frame["criterion"]]
    return Table(frame, str(path))


def read_usage_table(path: str | Path) -> pd.DataFrame | None:
    """Return the calls in a harness's file as a usage table, or None for any other file."""
    path = Path(path)
    frame = _read_frame(path, "usage", lambda harness, file: harness.usage(file))
    if frame is None:
        return None
    frame = frame.loc[:, frame.notna().any() & ~frame.columns.isin(_QUALIFIED_ID_COLUMNS)]
    frame = frame.reindex(columns=list(dict.fromkeys([*_REQUIRED_USAGE_COLUMNS, *frame])))
    frame["run_id"] = frame["run_id"].astype(object).fillna(path.stem)
    if "status" in frame:
        frame["status"] = frame["status"].fillna("ok")
    return frame


def resolve_case_ids(rows: pd.DataFrame, known_ids: Collection[str] = ()) -> pd.DataFrame:
    """Return `rows` with a qualified `case_id` wherever different cases share a name.

    An adapter gives each case its qualified id in `long_id`. That id applies if one run has two
    cases of that name, or if another run or `known_ids` uses it: a name that is unique only because
    its twin was removed or not selected still identifies the same case.
    """
    for column in _QUALIFIED_ID_COLUMNS:
        if column not in rows:
            continue
        names, qualified = rows["case_id"].astype(object), rows[column].astype(object)
        groups = [rows[name] for name in ("run_id", "system") if name in rows]
        is_shared = qualified.groupby([*groups, names], dropna=False).transform("nunique") > 1
        is_used = qualified.isin({*known_ids, *names, *qualified[is_shared].dropna()})
        rows = rows.drop(columns=column).assign(case_id=qualified.where(is_used, names))
    return rows


def check_score_keys(rows: pd.DataFrame, configured: Collection[str] | None) -> pd.DataFrame:
    """Refuse a score with several keys, unless `configured` names each key that is in `rows`.

    In {"correct": 1, "refused": 0}, nothing says which keys decide the case or which direction is
    better. `configured` is None for a candidate, whose history has settled that.
    """
    if "score_group" not in rows:
        return rows
    groups = rows.groupby("score_group", observed=True)["criterion"]
    for scorer, criteria in groups if configured is not None else ():
        names = sorted(set(criteria))
        if len(names) > 1 and not set(names) <= set(configured or ()):
            raise InputError(
                f"The scorer {scorer!r} returns several values: {format_list(names, 20)}. Choose "
                f'the one that decides a case, as in `where={{"criterion": "{names[0]}"}}`, or '
                'list each of them in `criteria`, with direction = "lower" where 0 is better.'
            )
    return rows.drop(columns="score_group")


def _list_result_rows(harness: Harness, file: ResultFile) -> Iterable[Row]:
    return (row | {"harness": harness.name} for row in harness.results(file))


def _read_frame(
    path: Path, name: str, list_rows: Callable[[Harness, ResultFile], Iterable[Row]]
) -> pd.DataFrame | None:
    file = ResultFile(path)
    if recorded.is_recorded_run(file):
        return pd.DataFrame(recorded.list_recorded_rows(file, name), dtype=object)
    for harness in HARNESSES:
        try:
            if reason := harness.describe_unsupported(file):
                raise InputError(f"{path}: {reason}")
            if harness.recognises(file):
                return pd.DataFrame(list(list_rows(harness, file)), dtype=object)
        except InputError:
            raise
        except _MALFORMED_ERRORS as error:
            cause = f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
            raise InputError(f"{path}: not a valid {harness.name} result file: {cause}.") from None
    return None
