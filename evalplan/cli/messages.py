"""Translation of the Python parameters in a library error to the running command's options."""

import ast
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

lazy from evalplan.config import FILE_NAME, Config

_OVERRIDES_ATTRIBUTE = "option_overrides"
# Parameters whose option is not their own name with hyphens.
_OPTION_NAMES = {"columns": "--column", "timeout_seconds": "--timeout"}
# The sections of evalplan.toml whose keys are also parameters of the library.
_CONFIG_SECTIONS = ("suite", "goal", "harness")
_TOKEN = re.compile(
    r"""
    # Users' text, as repr() quotes it. It is matched so that parameters inside it are skipped.
    (?<![\w`]) (?: '(?:[^'\\\n]|\\.)*' | "(?:[^"\\\n]|\\.)*" ) (?!\w)
    # A parameter is a word of the sentence: not part of a path, a column or a key of the file.
    | (?<![^\s(]) (?<!column\ )
      ` (?P<name>[a-z_]+) (?: =(?P<value>[^`\n]+) )? `
      (?= [.,:;)?]* (?:\s|$) ) (?!\ under\ \[) (?!\ column)
    """,
    re.VERBOSE,
)


@contextmanager
def use_options(**options: str | None) -> Iterator[None]:
    """Say which option sets a parameter, for errors that are raised inside the block.

    `compare` reads its candidate under `use_options(where="--candidate-where")`. None means that
    only evalplan.toml sets the parameter. The innermost block takes precedence.
    """
    try:
        yield
    except Exception as error:
        setattr(error, _OVERRIDES_ATTRIBUTE, options | getattr(error, _OVERRIDES_ATTRIBUTE, {}))
        raise


def format_error(error: BaseException, options: Mapping[str, str]) -> str:
    """Return the message of `error` with its parameters rewritten, followed by its notes.

    `options` maps the parameter names of the running command to their options. Notes hold other
    programs' output, so they are never rewritten.
    """
    options = {
        **{option.removeprefix("--").replace("-", "_"): option for option in options.values()},
        **{name: option for name, option in _OPTION_NAMES.items() if option in options.values()},
        **options,
        **getattr(error, _OVERRIDES_ATTRIBUTE, {}),
    }
    message = _TOKEN.sub(lambda match: _rewrite_token(match, options), str(error))
    return "\n".join([message, *getattr(error, "__notes__", ())])


def _rewrite_token(match: re.Match[str], options: Mapping[str, str | None]) -> str:
    name = match["name"]
    if name is None:
        return match[0]
    value = None if match["value"] is None else _parse_value(match["value"])
    if value is False and (negation := options.get(f"no_{name}")):
        return negation
    if option := options.get(name):
        return _format_option(option, value)
    for section in _CONFIG_SECTIONS:
        if name in Config.model_fields[section].annotation.model_fields:  # type: ignore[union-attr]
            assignment = name if value is None else f"{name} = {_format_toml(value)}"
            return f"`{assignment}` under [{section}] in {FILE_NAME}"
    return match[0]


def _parse_value(text: str) -> object:
    try:
        expression = ast.parse(text, mode="eval").body
    except SyntaxError, ValueError:
        return text
    return _evaluate_literal(expression)


def _evaluate_literal(node: ast.expr) -> object:
    """Evaluate a literal in which a placeholder, as in `(LOW, HIGH)`, stands for its own name."""
    match node:
        case ast.Constant(value) if value is not ...:
            return value
        case ast.Tuple(items) | ast.List(items):
            return [_evaluate_literal(item) for item in items]
        case ast.Dict(keys, values):
            pairs = zip(keys, values, strict=True)
            return {_evaluate_literal(key): _evaluate_literal(item) for key, item in pairs if key}
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
    return ast.unparse(node)


def _format_option(option: str, value: object) -> str:
    match value:
        case None | True:
            return option
        case dict():
            return " ".join(_format_option(option, f"{key}={item}") for key, item in value.items())
        case list() if option == "--scale":
            return shlex.join([option, *map(str, value)])
        case list():
            return " ".join(_format_option(option, item) for item in value)
    return shlex.join([option, str(value)])


def _format_toml(value: object) -> str:
    if isinstance(value, dict):
        pairs = (f"{_format_toml(key)} = {_format_toml(item)}" for key, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    return json.dumps(value, ensure_ascii=False)
