"""The documentation, notebooks and examples of evalplan 0.1.0 run against today's code."""

import ast
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from evalplan.bundle import ROOT

pytestmark = pytest.mark.released

RELEASE = tomllib.loads(Path(__file__).with_name("released_programs.toml").read_text("utf-8"))


@pytest.fixture
def project_directory(tmp_path):
    """Today's data tables, with the configuration, calibration record and examples of 0.1.0."""
    shutil.copytree(ROOT / "data", tmp_path / "data")
    for name, text in RELEASE["files"].items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    yield tmp_path
    plt.close("all")


def run_cell(source, name, namespace):
    """Execute `source`, and render its last expression as a notebook would."""
    module = ast.parse(source, name)
    last = module.body.pop() if isinstance(module.body[-1], ast.Expr) else None
    exec(compile(module, name, "exec"), namespace)
    if last:
        value = eval(compile(ast.Expression(last.value), name, "eval"), namespace)
        assert repr(value)
        if render_html := getattr(value, "_repr_html_", None):
            render_html()


def run_command(command, cli):
    """Return the exit status and standard error of `command`."""
    words = [sys.executable if word == "python" else word for word in shlex.split(command)]
    if words[0] == "evalplan":
        result = cli(*words[1:])
        return result.status, result.err
    process = subprocess.run(words, capture_output=True, text=True, check=False)
    return process.returncode, process.stderr


@pytest.mark.parametrize("name", RELEASE["programs"])
def test_released_program_runs(name, project_directory, cli):
    namespace = {"__name__": "example"}
    for step in RELEASE["programs"][name]:
        if "python" in step:
            run_cell(step["python"], name, namespace)
        else:
            status, error_output = run_command(step["command"], cli)
            assert status == step.get("status", 0), (step["command"], error_output)
