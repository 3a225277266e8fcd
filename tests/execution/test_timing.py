from pathlib import Path

import pytest

import evalplan as ep
from evalplan.execution.runner import CommandRunner
from evalplan.execution.timing import (
    MIN_SECONDS_PER_TRIAL,
    Timing,
    WaveTiming,
    apply_measured_timing,
    estimate_timing,
    record_wave,
)


def make_wave(trial_count, wall_seconds, **fields):
    return WaveTiming(trial_count=trial_count, wall_seconds=wall_seconds, **fields)


def get_measured_timing(command, **settings):
    harness = apply_measured_timing(ep.Config(harness={"command": command, **settings})).harness
    return harness.startup_seconds, harness.seconds_per_trial


@pytest.mark.parametrize(
    ("waves", "expected"),
    [
        ([], (None, None)),
        ([make_wave(10, 9)], (None, None)),
        ([make_wave(10, 9), make_wave(11, 9.9)], (None, None)),
        ([make_wave(10, 9), make_wave(20, 14)], (4, 0.5)),
        ([make_wave(10, 9, reported_seconds=5)], (4, 0.5)),
        ([make_wave(10, 9, reported_seconds=40)], (None, None)),
        ([make_wave(10, 4.1), make_wave(20, 4)], (4, MIN_SECONDS_PER_TRIAL)),
        ([make_wave(10, 13, start_count=2), make_wave(40, 28, start_count=2)], (8, 0.5)),
        ([make_wave(30, 90), *(make_wave(n, 4 + n / 2) for n in (8, 10, 14, 20, 40))], (4, 0.5)),
    ],
    ids=[
        "no wave", "one wave", "similar sizes", "two sizes", "reported seconds",
        "unknown concurrency", "negative slope", "two starts", "cold start",
    ],
)  # fmt: skip
def test_estimate_timing_separates_startup_from_trials(waves, expected):
    assert estimate_timing(waves, Timing()) == expected


def test_estimate_timing_divides_reported_seconds_by_concurrency():
    waves = [make_wave(10, 9, reported_seconds=40)]
    assert estimate_timing(waves, Timing(), concurrency=8) == (4, 0.5)


@pytest.mark.parametrize("known", [Timing(startup_seconds=4), Timing(seconds_per_trial=0.5)])
def test_estimate_timing_completes_known_value_from_one_wave(known):
    assert estimate_timing([make_wave(10, 9)], known) == (4, 0.5)


def test_apply_measured_timing_uses_waves_of_same_command():
    command = ["run", "--key=hunter2"]
    assert get_measured_timing(command) == (None, None)
    assert not Path(".evalplan").exists()
    record_wave(command, make_wave(10, 9))
    record_wave(command, make_wave(20, 14))
    assert get_measured_timing(command) == (4, 0.5)
    assert get_measured_timing(command, startup_seconds=1) == (1, 0.5)
    assert get_measured_timing(["other"]) == (None, None)
    (path,) = Path(".evalplan/timing").iterdir()
    assert "hunter2" not in path.name + path.read_text()
    path.write_text("{")
    assert get_measured_timing(command) == (None, None)


def test_runner_measures_startup_from_one_wave(make_command, history):
    command = make_command("time.sleep(0.5 + 0.1 * len(ids)); write(ids, seconds=0.1)")
    CommandRunner(command, history)(["a", "b", "c"])
    startup_seconds, seconds_per_trial = get_measured_timing(command)
    assert 0.5 <= startup_seconds < 5
    assert seconds_per_trial == 0.1
