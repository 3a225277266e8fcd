"""Write docs/api.md from the Google-style docstrings of the public names.

With --check, exit with status 1 if the page is out of date.
"""

import argparse
import enum
import importlib
import inspect
import re
import sys
import textwrap
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path
from typing import Any

REFERENCE_PATH = Path(__file__).with_name("api.md")
EXPORTING_MODULES = ("evalplan", "evalplan.recording")
PLOT_MODULES = tuple(
    f"evalplan.plots.{name}" for name in ("plan", "costs", "spend", "judges", "history")
)
OTHER_NAMES = {
    "evalplan.plots.sliders": ["explore"],
    "evalplan.planning.cheap_judge": ["assess"],
    "evalplan.judges.study": ["whole_answers"],
    "evalplan.judges.versions": ["compare_versions"],
    "evalplan.harnesses.base": ["Harness"],
}
PROGRAM_MODULES = ("evalplan.harnesses.simulated",)
INTRODUCTION = """# API reference

This page is generated from the docstrings by `python docs/build_reference.py`. The examples assume
`import evalplan as ep`, and run in the test suite."""

SECTION_HEADER = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises|Examples?|Notes?|References?|Sources?):(?:\n| )", re.M
)
FIELD_SECTIONS = ("Args", "Attributes", "Raises")
FIELD_HEADER = re.compile(r"^([*\w][*\w., ]*?)(?: \(.*?\))?:\s", re.M)
MAX_SIGNATURE_WIDTH = 100


def collect_public_objects() -> dict[str, dict[str, Any]]:
    """Return the public classes and functions by name, for each module."""
    modules = {
        name: importlib.import_module(name)
        for name in (*EXPORTING_MODULES, *PLOT_MODULES, *OTHER_NAMES)
    }
    names = {name: modules[name].__all__ for name in EXPORTING_MODULES}
    names |= {name: list_plot_functions(modules[name]) for name in PLOT_MODULES} | OTHER_NAMES
    return {
        module: {
            name: value
            for name in sorted(names[module], key=str.casefold)
            if callable(value := getattr(modules[module], name))
        }
        for module in names
    }


def list_plot_functions(module: Any) -> list[str]:
    """Return the names of the public functions that `module` defines and that take `ax`."""
    return [
        name
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__
        and not name.startswith("_")
        and "ax" in get_signature(function).parameters
    ]


def list_members(cls: type) -> Iterator[tuple[str, Any]]:
    """Yield the public methods and properties that `cls` itself defines and documents."""
    for name, member in vars(cls).items():
        is_member = inspect.isroutine(member) or isinstance(member, property)
        if is_member and not name.startswith("_") and member.__doc__:
            yield name, getattr(cls, name)


def get_signature(value: Any) -> inspect.Signature:
    """Return the signature without `self` and private parameters. Annotations stay unevaluated."""
    if inspect.isclass(value) and issubclass(value, BaseException | enum.Enum):
        return inspect.Signature()
    if fields := getattr(value, "model_fields", None):  # Pydantic declares only `**data`.
        keyword_only = inspect.Parameter.KEYWORD_ONLY
        return inspect.Signature([inspect.Parameter(n, keyword_only, default=...) for n in fields])
    signature = inspect.signature(value, annotation_format=Format.STRING)
    parameters = [
        parameter
        for name, parameter in signature.parameters.items()
        if name != "self" and not name.startswith("_")
    ]
    return signature.replace(parameters=parameters)


def parse_docstring(value: Any) -> tuple[str, dict[str, str]]:
    """Return the description, and the text of each section by its singular title."""
    description, *parts = SECTION_HEADER.split(inspect.cleandoc(value.__doc__ or ""))
    titles = ["Example" if title == "Examples" else title for title in parts[::2]]
    bodies = [textwrap.dedent(body).strip("\n") for body in parts[1::2]]
    return description.strip(), dict(zip(titles, bodies, strict=True))


def parse_fields(section: str) -> dict[str, str]:
    """Return the description of each `name: description` entry of a section."""
    _, *parts = FIELD_HEADER.split(section)
    descriptions = [" ".join(text.split()) for text in parts[1::2]]
    return {
        name.strip(): description
        for names, description in zip(parts[::2], descriptions, strict=True)
        for name in names.split(",")
    }


def find_omissions(value: Any) -> list[str]:
    """Return the parts that the docstring of a public class or function lacks."""
    description, sections = parse_docstring(value)
    signature = get_signature(value)
    fields = parse_fields(sections.get("Args", "")) | parse_fields(sections.get("Attributes", ""))
    documented = {name.lstrip("*") for name in fields}
    omissions = [f"parameter {name}" for name in signature.parameters if name not in documented]
    returns_value = not inspect.isclass(value) and signature.return_annotation != "None"
    if returns_value and not sections.keys() & {"Returns", "Yields"}:
        omissions.append("Returns")
    if ">>>" not in sections.get("Example", ""):
        omissions.append("Example")
    return omissions if description else ["description", *omissions]


def format_signature(name: str, value: Any) -> str:
    """Return the signature as source code, without the memory addresses of default values."""
    signature = get_signature(value)
    if inspect.isclass(value):
        signature = signature.replace(return_annotation=signature.empty)
    text = signature.format(
        max_width=MAX_SIGNATURE_WIDTH - len(name), quote_annotation_strings=False
    )
    text = text.replace("=Ellipsis", "=...")
    return name + re.sub(r"<(?:function )?([\w.]+)[^<>]* at 0x\w+>", r"\1", text)


def format_entry(name: str, value: Any, level: int) -> Iterator[str]:
    """Yield the Markdown blocks for one class, function, method or property."""
    description, sections = parse_docstring(value)
    yield f"{'#' * level} `{name}`"
    if callable(value) and (get_signature(value).parameters or not inspect.isclass(value)):
        yield f"```text\n{format_signature(name, value)}\n```"
    yield description
    for title, body in sections.items():
        if title == "Example":
            yield f"```pycon\n{body}\n```"
        elif title in FIELD_SECTIONS:
            yield f"**{title}**"
            yield "\n".join(f"- `{field}`: {text}" for field, text in parse_fields(body).items())
        else:
            yield f"**{title}:** {' '.join(body.split())}"
    for member_name, member in list_members(value) if inspect.isclass(value) else ():
        yield from format_entry(f"{name}.{member_name}", member, level + 1)


def format_reference() -> str:
    """Return the whole page."""
    blocks = [INTRODUCTION]
    for module, objects in collect_public_objects().items():
        blocks.append(f"## `{module}`")
        for name, value in objects.items():
            blocks += format_entry(name, value, level=3)
    for module in PROGRAM_MODULES:
        docstring = inspect.getdoc(importlib.import_module(module))
        blocks += [f"## `python -m {module}`", f"```text\n{docstring}\n```"]
    return "\n\n".join(filter(None, blocks)) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    options, reference = parser.parse_args(), format_reference()
    if not options.check:
        REFERENCE_PATH.write_text(reference, encoding="utf-8")
    elif not REFERENCE_PATH.exists() or REFERENCE_PATH.read_text("utf-8") != reference:
        sys.exit("docs/api.md is out of date. Run: python docs/build_reference.py")


if __name__ == "__main__":
    main()
