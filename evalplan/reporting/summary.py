"""The text of a result, independent of its rendering."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class SummaryTable:
    """A small table of formatted cells. The first `labels` columns are not numbers."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1


@dataclass(frozen=True)
class Summary:
    """The answer first, then the estimates behind it, then caveats and next steps.

    Everything is plain text, users' text included: each renderer does its own escaping.
    """

    answer: str
    facts: Sequence[tuple[str, str]] = ()
    tables: Sequence[SummaryTable] = ()
    notes: Sequence[str] = ()
