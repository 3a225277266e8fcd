"""The base class of this package's stored JSON formats."""

from pathlib import Path

import pydantic

from evalplan.tables.output import write_text


class StoredModel(pydantic.BaseModel):
    """An immutable part of a stored format. A field's alias, where it has one, is its JSON key."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def save(self, path: str | Path) -> Path:
        """Write the model to `path` as JSON, atomically, and return the path."""
        return write_text(path, self.model_dump_json(indent=2) + "\n")
