"""JSON files in a stored format that has a version number and a pydantic model."""

from pathlib import Path

import pydantic

from evalplan.errors import InputError
from evalplan.tables import documents, limits


def load_versioned_json[Model: pydantic.BaseModel](
    path: str | Path, model: type[Model], description: str
) -> Model:
    """Read `path` as an instance of `model`.

    Args:
        path: A UTF-8 JSON file.
        model: Its schema, with a field such as `version: Literal[1] = 1`.
        description: What the file is, for error messages, such as "calibration record".

    Raises:
        InputError: The file is unreadable, has a version that `model` does not accept, or does
            not match `model`. A version error is reported before any other schema error.
    """
    path = Path(path)
    try:
        limits.check_limit(path, path.stat().st_size, limits.DOCUMENT_BYTES, "bytes")
        return model.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise documents.make_encoding_error(path) from None
    except pydantic.ValidationError as error:
        raise InputError(f"{path}: {_describe_error(error, description)}.") from None


def _describe_error(error: pydantic.ValidationError, description: str) -> str:
    details = error.errors()
    for detail in details:
        if detail["loc"] == ("version",) and type(version := detail["input"]) is int:
            return f"this {description} has version {version}. Upgrade evalplan to read it"
    field = ".".join(map(str, details[0]["loc"]))
    cause = details[0]["msg"].removeprefix("Value error, ").rstrip(".")
    return f"not a valid {description}: {field + ': ' if field else ''}{cause}"
