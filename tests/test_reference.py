"""Every public name is documented, its examples run, and docs/api.md is current."""

import doctest
import runpy
from types import SimpleNamespace

import matplotlib.pyplot as plt
import pytest

import evalplan as ep
from evalplan.bundle import ROOT

reference = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "build_reference.py")))
PUBLIC_OBJECTS = {
    f"{module}.{name}": value
    for module, objects in reference.collect_public_objects().items()
    for name, value in objects.items()
}


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_has_parameters_return_value_and_example(name):
    assert reference.find_omissions(PUBLIC_OBJECTS[name]) == []


@pytest.mark.parametrize("name", PUBLIC_OBJECTS)
def test_docstring_examples_give_their_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    value = PUBLIC_OBJECTS[name]
    names = {"ep": ep, name.rpartition(".")[2]: value}
    for test in doctest.DocTestFinder().find(value, name, globs=names):
        runner.run(test, out=report.append)
    plt.close("all")
    assert runner.tries > 0
    assert not report, "".join(report)


def test_reference_page_is_current():
    expected = reference.format_reference()
    assert reference.REFERENCE_PATH.read_text("utf-8") == expected, "Run docs/build_reference.py."


def scale_values(values: list[float], *, factor: float = 2) -> list[float]:
    """Multiply each value.

    Args:
        values: The numbers, described on
            two lines: like this.
    """


def test_find_omissions_names_each_missing_part():
    expected = ["parameter factor", "Returns", "Example"]
    assert reference.find_omissions(scale_values) == expected


def test_format_entry_renders_the_signature_and_the_fields():
    blocks = list(reference.format_entry("scale_values", scale_values, level=3))
    assert blocks[1].startswith("```text\nscale_values(")
    assert "values: list[float]" in blocks[1]
    assert blocks[-1] == "- `values`: The numbers, described on two lines: like this."
