"""Dispatch from a result's type to its summary and its JSON schema.

The formatters of a result in `evalplan.PACKAGE` are registered by importing
`evalplan.reporting.PACKAGE`, so a command loads only the ones that it prints.
"""

import dataclasses
import importlib
import math
from collections.abc import Mapping
from datetime import date
from decimal import Decimal
from functools import singledispatch
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pydantic

from evalplan.reporting.summary import Summary
from evalplan.results import Result


@singledispatch
def summarize(result: Result) -> Summary:
    """Return the text of a result. Each result type registers an implementation."""
    raise NotImplementedError(f"no summary is registered for {type(result).__name__}.")


@singledispatch
def serialize(result: Any) -> dict[str, Any]:
    """Return the JSON object of a dataclass: its public fields, unless its type registers one."""
    return get_public_fields(result)


def get_public_fields(instance: Any) -> dict[str, Any]:
    """Return the fields of a dataclass whose names have no leading underscore."""
    names = (field.name for field in dataclasses.fields(instance))
    return {name: getattr(instance, name) for name in names if not name.startswith("_")}


def summarize_result(result: Result) -> Summary:
    _import_formatters(result)
    return summarize(result)


def serialize_result(result: Result) -> dict[str, Any]:
    _import_formatters(result)
    return to_jsonable(serialize(result))


def _import_formatters(result: Result) -> None:
    match type(result).__module__.split("."):
        case ["evalplan", package, *_] if package != "cli":
            importlib.import_module(f"evalplan.reporting.{package}")


def to_jsonable(value: Any) -> Any:
    """Return `value` as JSON data. Money is an unrounded decimal string, and NaN is null."""
    if value is None or type(value) in (str, int, bool):
        return value
    match value:
        case Result():
            return to_jsonable(value.to_dict())
        case pydantic.BaseModel():
            return to_jsonable(dict(value))
        case pd.DataFrame():
            return to_jsonable(value.to_dict("records"))
        case Mapping() | pd.Series():
            return {str(key): to_jsonable(item) for key, item in value.items()}
        case list() | tuple() | np.ndarray() | pd.Index():
            return [to_jsonable(item) for item in value]
        case _ if dataclasses.is_dataclass(value):
            return to_jsonable(serialize(value))
        case _ if value is pd.NA or value is pd.NaT:
            return None
        case Decimal():
            text = f"{value:f}"
            return text.rstrip("0").rstrip(".") if "." in text else text
        case np.generic():
            return to_jsonable(value.item())
        case float() if not math.isfinite(value):
            return None
        case date():
            return value.isoformat()
        case PurePath():
            return value.as_posix()
    return value
