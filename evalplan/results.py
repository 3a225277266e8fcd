"""The base class of results: plain data that `reporting` turns into text and JSON."""

import json
from typing import Any

import pandas as pd

lazy from evalplan.reporting import render
lazy from evalplan.reporting.registry import serialize_result, summarize_result
lazy from evalplan.reporting.summary import Summary


class Result:
    """An immutable result. Declare one with `@dataclass(frozen=True, repr=False)`."""

    def summary(self) -> Summary:
        """Return the answer, the estimates behind it and the caveats, as plain text."""
        return summarize_result(self)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON data."""
        return serialize_result(self)

    def to_frame(self) -> pd.DataFrame:
        """Return the result as a table: one row, unless the subclass has a table of its own."""
        return pd.json_normalize(self.to_dict(), sep="_")

    def to_json(self) -> str:
        """Return `to_dict()` as JSON text."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_markdown(self) -> str:
        """Return the summary as Markdown."""
        return render.render_markdown(self.summary())

    def __repr__(self) -> str:
        return render.render_text(self.summary())

    def _repr_html_(self) -> str:
        return render.render_html(self.summary())
