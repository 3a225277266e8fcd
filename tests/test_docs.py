import re
import shlex
import shutil
import sys

import pytest

from evalplan.bundle import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def get_page_name(page):
    return page.relative_to(ROOT).as_posix()


def parse_commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    words = [shlex.split(line, comments=True) for line in lines if line.startswith("evalplan ")]
    return [[sys.executable if word == "python" else word for word in each[1:]] for each in words]


def get_expected_status(command):
    """Return 1 for the examples of a harmful push or a drifted judge, and otherwise 0."""
    return int("--drop" in command or "small-next" in command)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=get_page_name
)
def test_page_examples_exit_with_expected_status(page, cli, tmp_path):
    for directory in ("data", "examples"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    names = {"__name__": "example"}
    for language, block in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(block, get_page_name(page), "exec"), names)
        for command in parse_commands(block) if language == "sh" else ():
            result = cli(*command)
            assert result.status == get_expected_status(command), (command, result.err)


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_page_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}


def test_readme_matches_plan_output(cli):
    shown = re.search(r"^```text\n(.*?)^```", PAGES[0].read_text("utf-8"), re.MULTILINE | re.DOTALL)
    figures = re.compile(r"\d[\d,.]*\d|\d")
    printed = cli("plan", "--example").out
    assert figures.sub("0", shown[1]).split() == figures.sub("0", printed).split()
    # The gate's figures are simulated, and move a little with the machine's arithmetic.
    documented, actual = (
        [float(n.replace(",", "")) for n in figures.findall(t)] for t in (shown[1], printed)
    )
    assert documented == pytest.approx(actual, rel=0.1)
