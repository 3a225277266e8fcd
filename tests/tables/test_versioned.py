from typing import Literal

import pydantic
import pytest

from evalplan.errors import InputError
from evalplan.tables.versioned import load_versioned_json


class Record(pydantic.BaseModel):
    name: str
    version: Literal[1] = 1


def test_load_versioned_json_accepts_byte_order_mark(tmp_path):
    path = tmp_path / "record.json"
    path.write_text('{"version": 1, "name": "é"}', encoding="utf-8-sig")
    assert load_versioned_json(path, Record, "record") == Record(name="é")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b'{"version": 2, "title": "a"}', "version 2. Upgrade evalplan"),
        (b'{"version": 1}', "not a valid record: name"),
        (b'{"version": 1, "na', "Invalid JSON"),
        ('{"name": "a"}'.encode("utf-16"), "UTF-8"),
        (None, "No such file"),
    ],
)
def test_load_versioned_json_names_the_cause(tmp_path, content, expected):
    path = tmp_path / "record.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=expected):
        load_versioned_json(path, Record, "record")
