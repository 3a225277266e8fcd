import shutil
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import evalplan as ep

pytestmark = pytest.mark.slow

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=alert(1)>$^$"
FAULTS = """() => [
    ...[...document.images].filter(image => !image.naturalWidth).map(image => image.alt),
    ...[...document.querySelectorAll("html, .scroll")]
        .filter(box => box.scrollWidth > box.clientWidth + 1)
        .map(box => box.innerText.slice(0, 60)),
]"""


@pytest.mark.skipif(not CHROMIUM, reason="needs chromium or google-chrome on the PATH")
def test_every_report_fits_a_desktop_and_a_phone(cli):
    runs = pd.read_csv(ep.example_path("runs.csv"))
    runs.assign(case_id=runs["case_id"] + MARKUP).to_csv("runs.csv", index=False)
    example = ("--config", ep.example_path())
    cli("plan", "--example", "--runs", "runs.csv", "--out", ".")
    cli("calibrate", *example, "--record", "record.json", "--out", ".")
    cli("drift", *example, "--old", "small", "--new", "small-next", "--out", ".")
    cli("cost", ep.example_path("usage.parquet"), *example, "--html", "spend.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        for name in ("report", "calibration", "drift", "spend"):
            address = Path(f"{name}.html").resolve().as_uri()
            for width in (1200, 390):
                requests.clear()
                page.set_viewport_size({"width": width, "height": 800})
                page.goto(address)
                assert page.evaluate(FAULTS) == [], (name, width)
                assert page.locator("img").count() and requests == [address]
                answer = page.locator(".answer").bounding_box()
                assert answer["y"] + answer["height"] < 800
            assert (MARKUP in page.inner_text("body")) == (name == "report")
