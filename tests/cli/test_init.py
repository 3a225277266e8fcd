import json
import re
import shutil
from pathlib import Path

import projects
import pytest

import evalplan as ep
from evalplan import bundle
from evalplan.readers.runs import read_suite


def write_file(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def test_init_writes_glob_for_later_runs(cli):
    write_file("results/night-1.csv", "case_id,passed\na,1\n")
    write_file("results/graded.csv", "item_id,human,small\na,1,1\n")
    write_file("results/calls.csv", "run_id,role,model,input_tokens,output_tokens\nr,judge,m,1,1\n")
    write_file("results/budget.csv", "month,dollars\nMay,3\n")
    result = cli("init", "results")
    assert (result.status, "budget.csv" in result.out) == (0, True)
    write_file("results/night-2.csv", "case_id,passed\na,0\n")
    config = ep.load_config()
    assert list(read_suite(config).run_ids) == ["night-1", "night-2"]
    assert config.judge.labels == Path("results/graded.csv")
    assert config.spend.usage == (Path("results/calls.csv"),)


def test_init_chooses_newest_system_and_escapes_name(cli):
    write_file(
        "r.csv",
        'case_id,passed,system,timestamp\na,1,"new ""x""\n[y]",2026-02-01\na,0,old,2026-01-01\n',
    )
    assert "2 systems" in cli("init").out
    assert ep.load_config().suite.where == {"system": 'new "x"\n[y]'}


def test_init_writes_valid_commented_settings(cli):
    write_file("r.csv", "name,mark\na,4\n")
    options = ["--column=case_id=name", "--column=passed=mark"]
    assert cli("init", *options, "--threshold=3").status == 0
    text = re.sub(r"(?m)^# (?=\w+ = |\[|\]|  )", "", Path("evalplan.toml").read_text())
    write_file("all.toml", text)
    config = ep.load_config("all.toml")
    assert (config.suite.threshold, list(config.rates)) == (3, [config.judge.model])


def test_init_does_not_overwrite_config(cli):
    write_file("evalplan.toml", "# mine\n")
    assert cli("init").status == 2
    assert Path("evalplan.toml").read_text() == "# mine\n"


def test_init_sets_notebook_parameters(cli):
    for name in ("runs.csv", "labels.csv", "usage.parquet"):
        shutil.copy(ep.example_path(name), name)
    first, *others = sorted(path.name for path in (bundle.ROOT / "notebooks").glob("*.ipynb"))
    write_file(f"notebooks/{first}", "mine")
    assert cli("init", "--notebooks").status == 0
    assert Path("notebooks", first).read_text() == "mine"
    assert others
    for name in others:
        cells = json.loads(Path("notebooks", name).read_text(encoding="utf-8"))["cells"]
        (cell,) = [cell for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
        assert re.search(r"(?m)^[A-Z]+ = \[?'\.\./", "".join(cell["source"]))
        assert not any(cell.get("outputs") for cell in cells)


def test_init_omits_usage_of_other_systems(cli):
    write_file("results/runs.csv", "system,case_id,passed\nnew,a,1\n")
    calls = "r1,answer,gpt-4o,1,1\nr2,answer,gpt-4.1,1,1\n"
    write_file("results/calls.csv", "run_id,role,model,input_tokens,output_tokens\n" + calls)
    assert "Left out the usage" in cli("init", "results").out
    assert cli("plan").status == 0


MIXED_SCALES = "case_id,criterion,score\na,tone,4\na,facts,2\na,grounded,0.5\n"


@pytest.mark.parametrize(("options", "is_inferred"), [((), True), (("--scale", 1, 5), False)])
def test_init_infers_scale_of_each_criterion(cli, options, is_inferred):
    write_file("r.csv", MIXED_SCALES)
    inferred = cli("init", "--json", *options).json["inferred"]
    assert inferred.pop("criteria") == {"grounded": {"scale": [0, 1]}}
    assert inferred == ({"scale": [1, 5]} if is_inferred else {})
    assert read_suite(ep.load_config()).trials["score"].tolist() == [0.5]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [("a,x,0\nb,x,4\na,y,5", (0, 5)), ("a,x,35\nb,x,90", (0, 100)), ("a,x,1\nb,x,0", None)],
)
def test_init_infers_smallest_common_scale(cli, rows, expected):
    write_file("r.csv", f"case_id,criterion,score\n{rows}\n")
    assert cli("init").status == 0
    config = ep.load_config()
    assert (config.suite.scale, config.criteria) == (expected, {})


def test_init_keeps_pass_rate_for_table_with_verdicts(cli):
    write_file("r.csv", "case_id,passed,score\na,1,80\nb,,35\n")
    assert cli("init", "--json").json["inferred"] == {}


def test_init_writes_nothing_for_unknown_scale(cli):
    write_file("r.csv", "case_id,score\na,740\n")
    result = cli("init")
    assert (result.status, "--scale" in result.err, "--threshold" in result.err) == (2, True, True)
    assert not Path("evalplan.toml").exists()


def test_init_infers_direction_of_metric_column(cli):
    write_file("r.csv", "case_id,faithfulness,toxicity\na,0.9,0.1\n")
    assert cli("init", "--json").json["inferred"]["criteria"] == {
        "toxicity": {"direction": "lower"}
    }
    assert read_suite(ep.load_config()).trials["score"].tolist() == pytest.approx([0.9])


def test_init_orders_systems_by_date_column(cli):
    write_file(
        "r.csv", "run_id,date,system,case_id,passed\nb,2026-02-01,new,a,1\na,2026-01-01,old,a,1\n"
    )
    assert cli("init", "--json").json["inferred"] == {"where": {"system": "new"}}


def test_init_reads_deepeval_default_output(cli):
    (fixture,) = (Path(__file__).parents[1] / "harnesses/fixtures/deepeval/full").glob("*.json")
    content = {"testRunData": json.loads(fixture.read_text(encoding="utf-8"))}
    write_file(".deepeval/.latest_test_run.json", json.dumps(content))
    write_file(".deepeval/.deepeval-cache.json", "{}")
    assert cli("init", ".deepeval").status == 0
    assert read_suite(ep.load_config()).to_dict() == ep.read_runs(fixture).to_dict()


def test_init_prepares_first_day(cli, monkeypatch):
    projects.create_project(monkeypatch, "pytest")
    Path("evalplan.toml").unlink()
    write_file("uv.lock", "")
    assert cli("init", "--command=pytest -q", "--json").json["base"] == "main"
    config = ep.load_config()
    assert (config.suite.runs, config.harness.command) == ((Path("history"),), ("pytest", "-q"))
    assert (config.gate.base, config.gate.base_setup[0]) == ("main", "uv")


def test_init_takes_missing_directory_as_history_but_not_unreadable_one(cli):
    write_file("results/night.csv", "name,outcome\na,good\n")
    assert cli("init", "results").status == 2
    assert cli("init", "later").status == 0
    assert ep.load_config().suite.runs == (Path("later"),)
