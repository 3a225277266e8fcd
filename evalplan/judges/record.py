"""The calibration record that a team commits."""

import datetime
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field

from evalplan.errors import InputError
from evalplan.judges.fitness import Fit, Statistics
from evalplan.judges.stored import StoredModel
from evalplan.tables.versioned import load_versioned_json

FINGERPRINT_DIGITS = 6  # A spreadsheet that saves the labels again may round their weights.
# A record without such fields is written as version 1.
_SINCE_VERSION_2 = Field(exclude_if=lambda value: value is None)


class SliceRecord(StoredModel):
    """The labels that were used, and the arguments with which they were read."""

    fingerprint: str
    items: int
    reference: str
    where: dict[str, str]
    columns: dict[str, str]
    passing: list[str]
    scale: Annotated[tuple[float, float] | None, _SINCE_VERSION_2] = None


class JudgeRecord(StoredModel):
    """One judge's tier and estimates. A plan decides the tier again from `statistics`."""

    fit: Fit
    kappa: float | None
    interval: tuple[float, float]
    sensitivity: float | None
    specificity: float | None
    statistics: Annotated[Statistics, Field(alias="standing")]
    threshold: Annotated[float | None, _SINCE_VERSION_2] = None


class CalibrationRecord(StoredModel):
    """A stored calibration. `judges` has those of the two models that the labels cover."""

    format: Literal["evalplan calibration"]
    version: Literal[1, 2]
    date: datetime.date
    judge: str | None
    cheap_judge: str | None
    rubric_version: str | None
    slice: SliceRecord
    judges: dict[str, JudgeRecord]

    @classmethod
    def load(cls, path: str | Path) -> CalibrationRecord:
        """Read the record at `path`."""
        record = load_versioned_json(path, cls, "calibration record")
        if record.cheap_judge and record.cheap_judge not in record.judges:
            raise InputError(f"{path}: judges has no entry for {record.cheap_judge}.")
        return record


def compute_fingerprint(labels: pd.DataFrame, reference: str, judges: Sequence[str]) -> str:
    """Return a hash of the labelled items that ignores row order and other judges' columns."""
    design_columns = [name for name in ("criterion", "cluster", "weight") if name in labels]
    table = labels.loc[labels[reference].notna(), [reference, *judges, *design_columns]]
    values = table.round(FINGERPRINT_DIGITS).astype(object).where(table.notna(), None)
    rows = sorted(json.dumps(row) for row in values.itertuples(name=None))
    return "sha256:" + hashlib.sha256("\n".join(rows).encode()).hexdigest()
