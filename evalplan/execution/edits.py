"""Detection of cases whose input has changed, by their `input_hash`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from evalplan.runs import Runs

# If more inputs than this change at once, they contain a part of the system, such as a prompt
# template. To treat those cases as new would exempt the very change that is under test.
MAX_EDITED_FRACTION = 0.5


@dataclass
class EditDetector:
    """Compares the `observed` hashes of one commit with the `expected` ones, by case id."""

    expected: Mapping[str, str] = field(default_factory=dict)
    observed: dict[str, str] = field(default_factory=dict)

    def add_hashes(self, rows: pd.DataFrame | None) -> None:
        """Record the hashes in a listing or in a table of results."""
        if rows is not None and "input_hash" in rows:
            pairs = rows[["case_id", "input_hash"]].dropna()
            self.observed.update(pairs.itertuples(index=False, name=None))

    def list_changed(self) -> list[str]:
        """Return the cases whose hashes differ."""
        return [
            case_id
            for case_id, digest in self.observed.items()
            if self.expected.get(case_id, digest) != digest
        ]

    def list_edited(self) -> list[str]:
        """Return the changed cases, unless they are more than MAX_EDITED_FRACTION."""
        changed, common_count = self.list_changed(), len(self.observed.keys() & self.expected)
        return changed if len(changed) <= MAX_EDITED_FRACTION * common_count else []


def get_stable_hashes(history: Runs | None) -> dict[str, str]:
    """Return each case's newest hash, unless it differs from the one before.

    An input that contains the date or a random id would otherwise be new on every push.
    """
    if history is None or "input_hash" not in history.table:
        return {}
    rows = history.table[["run_id", "case_id", "input_hash"]].dropna().drop_duplicates()
    recent = rows.sort_values("run_id").groupby("case_id", observed=True).tail(2)
    distinct = recent[["case_id", "input_hash"]].drop_duplicates()
    return dict(distinct.drop_duplicates("case_id", keep=False).itertuples(index=False, name=None))
