"""The file in which `evalplan run` stores a harness's rows, with the run's id, commit and time."""

import json
from collections.abc import Iterable

from evalplan.errors import InputError
from evalplan.harnesses.base import ResultFile, Row

_VERSION_KEY, _VERSION = "evalplan_run_version", 1


def format_recorded_run(run: Row, results: Iterable[Row], usage: Iterable[Row]) -> str:
    """Return the JSON of one run. The columns of `run` replace those of each row."""
    tables = {
        name: [
            {key: value for key, value in row.items() if key not in run and value is not None}
            for row in rows
        ]
        for name, rows in (("results", results), ("usage", usage))
    }
    return json.dumps({_VERSION_KEY: _VERSION, "run": run, **tables}) + "\n"


def is_recorded_run(file: ResultFile) -> bool:
    return _VERSION_KEY in file.json


def list_recorded_rows(file: ResultFile, name: str) -> list[Row]:
    """Return the rows of "results" or "usage"."""
    run, rows = file.json.get("run"), file.json.get(name)
    if file.json[_VERSION_KEY] != _VERSION:
        raise InputError(f"{file.path}: this run needs a newer version of evalplan.")
    defaults = {"passed": None} if name == "results" else {}
    try:
        return [defaults | row | {"case_id": row["case_id"]} | run for row in rows]  # type: ignore[union-attr]
    except TypeError, KeyError:
        raise InputError(f"{file.path}: the {name} of this run are malformed.") from None
