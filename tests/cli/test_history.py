import shutil
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import suites
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.slow

RATE = suites.draw_rates(cases=300)
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "</script><img src=x onerror=alert(1)>$^$"


def write_history(drop_start=20):
    values = suites.draw_runs(RATE, 20)
    values[drop_start:, :54] = 0
    suites.make_table(values).to_csv("runs.csv", index=False)


@pytest.mark.parametrize(("drop_start", "status", "failures"), [(20, 0, "0"), (16, 1, "1")])
def test_history_check_exits_with_its_decision(cli, drop_start, status, failures):
    write_history(drop_start)
    done = cli("history", "runs.csv", "--check", "--json", "--markdown", "a.md", "--junit", "a.xml")
    assert (done.status, len(done.json["change_points"])) == (status, status)
    assert done.json["decision"] in Path("a.md").read_text("utf-8").splitlines()[0]
    assert ElementTree.parse("a.xml").getroot().get("failures") == failures
    assert not Path("evalplan-report").exists()


def test_history_without_check_exits_with_0_and_writes_the_page(cli):
    write_history(16)
    done = cli("history", "--runs", "runs.csv", "--json")
    assert (done.status, done.json["decision"]) == (0, "regression")
    assert "night-016" in Path("evalplan-report/history.html").read_text("utf-8")


@pytest.mark.parametrize(
    "text",
    [
        b'# Ours.\n[suite]\nruns = "runs.csv"  # Nightly.\n\n[goal]\nregression = 0.08\n',
        b'\xef\xbb\xbf# Ours.\r\n[suite]\r\nruns = "runs.csv"\r\nbaseline_from = "night-002"\r\n',
        b'# Ours.\nsuite.runs = "runs.csv"\n[goal]\nregression = 0.08\n',
        b'# Ours.\nsuite = { runs = "runs.csv" }\n',
        b'# Ours.\n[suite]\nruns = "runs.csv"\n[goal]\n[suite.where]\n',
    ],
)
def test_history_accept_restarts_the_baseline_and_keeps_the_file(cli, text):
    write_history(16)
    (path := Path("evalplan.toml")).write_bytes(text)
    assert cli("history", "--accept").status == 0
    expected = tomllib.loads(text.decode("utf-8-sig"))
    expected["suite"]["baseline_from"] = "night-016"
    assert tomllib.loads(path.read_text("utf-8")) == expected
    assert path.read_bytes().startswith(b"# Ours.\r\n" if b"\r" in text else b"# Ours.\n")
    assert cli("history", "--check").status == 0


def test_history_accept_lowers_the_baseline_of_a_push(cli):
    write_history(16)
    pd.read_csv("runs.csv").query("run_id == 'night-019'").to_csv("push.csv", index=False)
    assert cli("compare", "runs.csv", "push.csv").status != 0
    assert cli("history", "runs.csv", "--accept").status == 0
    assert cli("compare", "runs.csv", "push.csv").status == 0


def test_history_accept_writes_nothing_without_an_open_drop(cli):
    write_history()
    assert cli("history", "runs.csv", "--accept").status == 0
    assert cli("history", "runs.csv", "--accept", "--check").status == 2
    assert not Path("evalplan.toml").exists()


def test_compare_gives_one_table_for_the_other_systems_of_a_file(cli):
    rates = {"main": RATE, "same": RATE, "worse": 0.7 * RATE}
    pd.concat(
        suites.make_table(suites.draw_runs(rate, 1, seed)).assign(system=name)
        for seed, (name, rate) in enumerate(rates.items())
    ).to_csv("all.csv", index=False)
    options = ("--baseline-where", "system=main", "--json", "--junit", "a.xml")
    done = cli("compare", "all.csv", "all.csv", *options)
    rows = [(each["system"], each["decision"]) for each in done.json["candidates"]]
    assert (done.status, rows) == (1, [("same", "clear"), ("worse", "regression")])


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium or google-chrome on the PATH")
def test_history_page_sorts_filters_and_pages_10_000_cases(cli):
    values = suites.draw_runs(suites.draw_rates(cases=10_000), 8)
    values[6:, :900] = 0
    table = suites.make_table(values).assign(dollars=np.tile(np.arange(10_000) / 1e4, 8))
    table.replace({"c00007": MARKUP, "k0": MARKUP}).to_csv("runs.csv", index=False)
    cli("history", "runs.csv", "--out", ".")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        requests, address = [], Path("history.html").resolve().as_uri()
        page.on("request", lambda request: requests.append(request.url))
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [1, 1]
        cases = page.locator("#cases")
        first_cell = cases.locator("td").first
        cases.get_by_role("button", name="A trial").click()
        assert first_cell.inner_text() == "c09999"
        cases.get_by_role("button", name="Next").click()
        assert first_cell.inner_text() == "c09984"
        cases.get_by_role("button", name="A trial").click()
        assert first_cell.inner_text() == "c00000"
        cases.locator("input").fill("c0123")
        assert cases.locator("tbody tr").count() == 10
        cases.locator("input").fill("onerror")
        assert MARKUP in cases.locator("td").all_inner_texts()
        assert requests == [address]
