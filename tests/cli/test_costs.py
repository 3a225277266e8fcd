import base64
import re
from pathlib import Path

import evalplan as ep

HEADER = "run_id,case_id,role,model,input_tokens,output_tokens\n"
RATES = "[rates.m]\ninput = 2\noutput = 10\n"


def decode_figures(page):
    return [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', page)]


def test_cost_json_has_fixed_keys_and_applies_rates(cli):
    Path("u.csv").write_text(HEADER + "r,a,judge,m,1000,100\nr,,answer,m,1,0\n")
    Path("evalplan.toml").write_text('[spend]\nusage = "u.csv"\n' + RATES)
    Path("new.toml").write_text(RATES.replace("10", "20"))
    expected = {
        "attribution": "partial", "attributed_case_cost": "0.003", "unattributed_cost": "0.000002",
        "judge_overhead": "0.003", "retry_cost": "0", "total": "0.003002", "unpriced_models": [],
    }  # fmt: skip
    assert expected.items() <= cli("cost", "--json").json.items()
    assert cli("cost", "--rates", "new.toml", "--json").json["total"] == "0.004002"
    assert cli("cost", "--where", "role=judge", "--json").json["total"] == "0.003"


def test_cost_exits_2_on_bad_input(cli):
    Path("u.csv").write_text(HEADER + "r,a,judge,m,lots,100\n")
    Path("empty.toml").touch()
    Path("good.csv").write_text(HEADER + "r,a,judge,m,1,1\n")
    Path("r.csv").write_text("system,case_id,passed\nx,a,1\ny,a,1\n")
    for arguments, cause in [
        ((), "Name the usage"),
        (("missing",), "no such file"),
        (("u.csv",), "u.csv, row 2: input_tokens"),
        (("u.csv", "--rates", "empty.toml"), "no [rates.MODEL] table"),
        (("good.csv", "--runs", "r.csv"), "--runs-where system="),
    ]:
        finished = cli("cost", *arguments)
        assert (finished.status, finished.out) == (2, "")
        assert cause in finished.err


def test_cost_html_reports_alerts_without_failing(cli):
    finished = cli(
        "cost", ep.example_path("usage.parquet"), "--rates", ep.example_path(),
        "--runs", ep.example_path("runs.csv"), "--html", "spend.html", "--json",
    )  # fmt: skip
    report, page = finished.json, Path("spend.html").read_text(encoding="utf-8")
    assert finished.status == 0
    assert [alert["kind"] for alert in report["alerts"]] == ["input_tokens"] + ["retry_storm"] * 6
    assert max(report["growth"]["causes"], key=report["growth"]["causes"].get) == "prompts"
    assert len(decode_figures(page)) == 5
    assert "Retry storm in pr-186-push-1" in page
    assert "Earlier storms: pr-185-push-7" in page


def test_cost_html_escapes_user_text(cli):
    Path("u.csv").write_text(HEADER + "<script>,,judge,<b>$x^$,1,\nr,,judge,,,\n")
    assert cli("cost", "u.csv", "--html", "spend.html").status == 0
    page = Path("spend.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert "<b>" not in page
    assert not decode_figures(page)
