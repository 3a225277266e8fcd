"""JSON, JSON Lines and XML files, read within the size limits."""

import json
from collections.abc import Generator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

lazy import defusedxml.ElementTree

from evalplan.errors import InputError
from evalplan.tables import limits


def make_encoding_error(source: object) -> InputError:
    return InputError(f"{source}: not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).")


def check_size(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"{path}: not a regular file.")
    limits.check_limit(path, path.stat().st_size, limit, "bytes")


def parse_json(content: bytes, location: object) -> Any:
    try:
        return json.loads(content)
    except RecursionError:
        raise InputError(f"{location}: nested past the limit of {limits.NESTING} levels.") from None
    except UnicodeDecodeError:
        raise make_encoding_error(location) from None
    except ValueError as error:
        cause = str(error).replace("line 1 column", "column").partition(" (char")[0]
        raise InputError(f"{location}: not valid JSON: {cause}.") from None


def read_json(path: Path) -> Any:
    check_size(path, limits.DOCUMENT_BYTES)
    return parse_json(path.read_bytes(), path)


def parse_json_line(line: str, path: Path, number: int) -> dict[str, Any]:
    record = parse_json(line.rstrip().encode(), f"{path}, row {number}")
    if not isinstance(record, dict):
        raise InputError(f"{path}, row {number}: expected one JSON object on each line.")
    return record


def read_json_lines(path: Path) -> Generator[tuple[int, dict[str, Any]]]:
    """Yield each object with its line number."""
    check_size(path, limits.DOCUMENT_BYTES)
    with path.open(encoding="utf-8-sig") as file:
        try:
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                yield number, parse_json_line(line, path, number)
        except UnicodeDecodeError:
            raise make_encoding_error(path) from None


def read_xml(path: Path) -> Element:
    """Return the root element. Entity declarations are refused: they can expand to gigabytes."""
    check_size(path, limits.DOCUMENT_BYTES)
    depth = 0
    try:
        with path.open("rb") as file:
            for event, element in defusedxml.ElementTree.iterparse(file, ("start", "end")):
                depth += 1 if event == "start" else -1
                limits.check_limit(path, depth, limits.NESTING, "levels of nesting")
                if depth == 0:
                    root = element
    except InputError:
        raise
    except defusedxml.DefusedXmlException:
        raise InputError(f"{path}: XML that declares entities is not accepted.") from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {error}.") from None
    return root
