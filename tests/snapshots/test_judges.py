"""The JSON, stored formats and seeded results of the judge commands, against version 0.1.0.

`judges.json` holds what that release gave. Keys may be added, but none may change, apart from
`REVISED_KEYS`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import evalplan as ep

SNAPSHOT_PATH = Path(__file__).with_name("judges.json")
COMMANDS = {
    "calibrate": "calibrate --observed 300/400",
    "calibrate systems": "calibrate systems.csv --judge large --config empty.toml",
    "calibrate scores": "calibrate scores.csv --scheme quadratic --config empty.toml",
    "calibrate passing": "calibrate scores.csv --pass 4 --pass 5 --config empty.toml",
    "drift": "drift --old small --new small-next",
    "drift direct": "drift --old small --new large --reference small",
    "drift undecided": "drift scores.csv --old model --new next --pass 4 --pass 5",
    "drift check": "drift --check --cheap-judge small-next --record released.json",
    "labels": "labels --kappa 0.71 --floor 0.6 --width 0.3 --dollars-per-label 0.5",
    "slice": "slice labels.csv --judge small --items 20 --seed 7",
}
# A sentence that has a reason code, and prices that now include the levers, as the plan's do.
REVISED_KEYS = {"obstacle", "dollars_per_case", "dollars_needed"}
STORED_FILES = {"calibrate": "calibration.json", "slice": "slice.json"}


def write_project():
    """Write the example project without its runs, and two further simulated labels files."""
    shutil.copy(ep.example_path("labels.csv"), "labels.csv")
    config = ep.example_path("evalplan.toml").read_text()
    Path("evalplan.toml").write_text(config.replace('runs = "runs.csv"', ""))
    Path("empty.toml").touch()
    labels = pd.read_csv("labels.csv").drop(columns=["category", "small", "small-next"])
    labels.assign(
        case_id=labels.index // 2,
        system=np.resize(["a", "b"], len(labels)),
        weight=1 + labels.index % 3,
    ).to_csv("systems.csv", index=False)
    rng = np.random.default_rng(0)
    human = rng.integers(1, 6, 60)
    model, successor = np.clip(human + rng.integers(-1, 2, (2, 60)), 1, 5)
    scores = {"item_id": range(60), "human": human, "model": model, "next": successor}
    pd.DataFrame(scores).to_csv("scores.csv", index=False)


def compute_seeded_results():
    labels = ep.read_labels(ep.example_path("labels.csv"))
    subset = ep.choose_slice(labels[["small", "large", "category"]], 100, seed=3)
    reference = labels.loc[list(subset.ids), "reference"]
    versions = labels["small"], labels["small-next"]
    return {
        "agreement": ep.agreement(labels["small"], reference, subset=subset).to_dict(),
        "drift": ep.drift(reference, *versions, subset=subset).to_dict(),
    }


def assert_matches(observed, expected, path="$"):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in observed, f"{path}.{key} is missing"
            if key in REVISED_KEYS:
                assert (observed[key] is None) == (value is None), f"{path}.{key}"
            else:
                assert_matches(observed[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(observed) == len(expected), path
        for index, pair in enumerate(zip(observed, expected, strict=True)):
            assert_matches(*pair, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert observed == pytest.approx(expected, abs=2e-6), path
    else:
        assert observed == expected, path


@pytest.fixture(scope="module")
def snapshot():
    return json.loads(SNAPSHOT_PATH.read_text())


@pytest.fixture
def project(cli, snapshot):
    write_project()
    record = snapshot["calibration.json"] | {"date": "2026-11-30"}
    Path("released.json").write_text(json.dumps(record))
    return cli


@pytest.mark.parametrize("name", COMMANDS)
def test_command_matches_release(project, snapshot, name):
    assert_matches(project(*COMMANDS[name].split(), "--json").json, snapshot[name])
    if file_name := STORED_FILES.get(name):
        assert_matches(json.loads(Path(file_name).read_text()), snapshot[file_name])


def test_seeded_results_match_release(snapshot):
    assert_matches(compute_seeded_results(), snapshot["seeded"])


def test_released_record_is_current(project):
    assert project("drift", "--check", "--record", "released.json").status == 0


def test_released_manifest_loads(snapshot, tmp_path):
    path = tmp_path / "slice.json"
    path.write_text(json.dumps(snapshot["slice.json"]))
    assert_matches(ep.Slice.load(path).to_dict(), snapshot["slice"])
