"""The files that `evalplan init` writes: evalplan.toml and the notebooks."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from evalplan import bundle, harnesses
from evalplan.config import FILE_NAME, Config, load_config
from evalplan.costs.measure import measure_usage
from evalplan.errors import InputError
from evalplan.execution import git
from evalplan.execution.command import choose_harness
from evalplan.readers.settings import Initialization, SuiteSettings, infer_settings
from evalplan.readers.survey import derive_patterns
from evalplan.tables.output import write_text

_CUSTOM_COMMAND = ("python", "run_suite.py")
_BASE_REFERENCES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")
# A lock file determines the environment, so its set-up can be enabled without the user's review.
_LOCKED_SETUPS = {"uv.lock": ("uv", "sync", "--frozen"), "package-lock.json": ("npm", "ci")}
_NOTEBOOK_PARAMETER = re.compile(r"^(CONFIG|RUNS|LABELS|USAGE) = .*", re.MULTILINE)


def write_starter_files(
    directory: Path,
    *,
    notebooks: bool = False,
    command: Sequence[str] | None = None,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    threshold: float | None = None,
    scale: tuple[float, float] | None = None,
) -> Initialization:
    """Write evalplan.toml for the results in `directory`, and the notebooks if requested.

    The files go in the working directory, and none is overwritten.
    """
    written, existing, settings, usage_error, base = [], [], None, None, None
    if not os.path.lexists(FILE_NAME):
        settings = infer_settings(directory, where, columns, threshold, scale)
        base = _find_base()
        text, usage_error = _render_config(settings, command, base)
        written.append(write_text(FILE_NAME, text))
    elif notebooks:
        existing.append(Path(FILE_NAME))
    else:
        raise InputError(f"{FILE_NAME} already exists, and init overwrites nothing.")
    missing_inputs = {}
    for original in sorted((bundle.ROOT / "notebooks").glob("*.ipynb")) if notebooks else ():
        target = Path("notebooks", original.name)
        if os.path.lexists(target):
            existing.append(target)
            continue
        text, missing = _render_notebook(original, load_config())
        written.append(write_text(target, text))
        if missing:
            missing_inputs[target] = missing
    return Initialization(
        written, existing, settings, usage_error, missing_inputs, base, bool(command)
    )


def _find_base() -> str | None:
    """Return the name of the repository's main branch."""
    names = (
        git.query_git(None, "rev-parse", "--verify", "--abbrev-ref", name)
        for name in _BASE_REFERENCES
    )
    return next((name.strip() for name in names if name), None)


def _render_config(
    settings: SuiteSettings, command: Sequence[str] | None, base: str | None
) -> tuple[str, str | None]:
    """Return the text of evalplan.toml, and the error for which the usage was omitted, if any."""
    survey = settings.survey
    if settings.runs:
        name = settings.runs.get_latest("harness", by="run_id").iloc[-1]
        harness = next((each for each in harnesses.HARNESSES if each.name == name), None)
        runs = derive_patterns(list(survey.runs), settings.directory)
    else:
        harness = choose_harness(None, command or (), None)
        is_own = not Path.cwd().is_relative_to(settings.directory.resolve())
        is_own = is_own and not (survey.labels or survey.usage)
        runs = [settings.directory.as_posix() if is_own else "history"]
    setups = (setup for name, setup in _LOCKED_SETUPS.items() if Path(name).is_file())
    usage = survey.usage or (list(survey.runs) if harness and harness.records_usage else [])
    usage_error = None
    try:
        if usage:
            measure_usage(usage, Config(), settings.runs)
    except InputError as error:
        usage, usage_error = [], str(error)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evalplan.reporting"),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["toml"] = _format_toml
    text = environment.get_template("starter.toml.jinja").render(
        settings=settings,
        runs=runs,
        uses_scores=settings.runs.scoring.uses_scores
        if settings.runs
        else settings.scale or settings.threshold is not None,
        is_mean_score=settings.runs.scale
        if settings.runs
        else settings.scale and settings.threshold is None,
        base=base,
        base_setup=next(setups, None),
        labels=survey.labels[0].as_posix() if survey.labels else None,
        usage=derive_patterns(usage, settings.directory),
        harness=harness and harness.name,
        given_command=command,
        command=(harness and harness.example_command) or _CUSTOM_COMMAND,
    )
    return text, usage_error


def _format_toml(value: object) -> str:
    match value:
        case dict():
            pairs = (f"{_format_toml(key)} = {_format_toml(item)}" for key, item in value.items())
            return f"{{ {', '.join(pairs)} }}"
        case list() | tuple():
            return f"[{', '.join(map(_format_toml, value))}]"
        case float():
            return repr(value).removesuffix(".0")
    # A JSON string is a TOML string, except for this one control character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _render_notebook(original: Path, config: Config) -> tuple[str, list[str]]:
    """Return the notebook set to the user's files, or unchanged with the missing inputs."""
    text = original.read_text(encoding="utf-8")
    notebook = json.loads(text)
    notebook["metadata"].pop("widgets", None)

    def make_relative(path: Path) -> str:
        return Path("..", path).as_posix()

    values = {
        "CONFIG": make_relative(Path(FILE_NAME)),
        "RUNS": [make_relative(path) for path in config.suite.runs],
        "LABELS": config.judge.labels and make_relative(config.judge.labels),
        "USAGE": [make_relative(path) for path in config.spend.usage],
    }
    for cell in notebook["cells"]:
        if "parameters" in cell["metadata"].get("tags", ()):
            source = "".join(cell["source"])
            names = _NOTEBOOK_PARAMETER.findall(source)
            if missing := [name.lower() for name in names if not values[name]]:
                return text, missing
            source = _NOTEBOOK_PARAMETER.sub(
                lambda line: f"{line[1]} = {values[line[1]]!r}", source
            )
            cell["source"] = source.splitlines(keepends=True)
        if cell["cell_type"] == "code":  # The saved outputs are those of the simulated example.
            cell |= {"outputs": [], "execution_count": None}
    return json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", []
