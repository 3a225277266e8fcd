"""Estimation of a harness's start-up time and time per trial from the waves that it has run."""

import itertools
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median
from typing import Annotated, Literal, NamedTuple

import pydantic

from evalplan.config import Config
from evalplan.execution.state import STATE_DIRECTORY, create_state_directory, derive_key
from evalplan.tables.output import write_text

# About five gates: enough for a stable median, and few enough to follow a change of speed.
MAX_STORED_WAVES = 30
# Between waves of more similar sizes, the jitter of the start-up dominates the slope.
MIN_SIZE_RATIO = 1.25
# Jitter can make the slope of a fast harness zero or negative, but no trial is free.
MIN_SECONDS_PER_TRIAL = 0.001

Seconds = Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]


class Timing(NamedTuple):
    """A wave of n trials takes `startup_seconds` + n × `seconds_per_trial`. None is unknown."""

    startup_seconds: Seconds | None = None
    seconds_per_trial: Seconds | None = None


class WaveTiming(pydantic.BaseModel, frozen=True, defer_build=True):
    """The wall-clock time of one wave, and the sum of the `seconds` that its trials reported."""

    trial_count: pydantic.PositiveInt
    start_count: pydantic.PositiveInt = 1
    wall_seconds: Seconds
    reported_seconds: Seconds | None = None


class _TimingFile(pydantic.BaseModel, defer_build=True):
    version: Literal[1]
    waves: list[WaveTiming]


def apply_measured_timing(config: Config) -> Config:
    """Fill in the harness's timing from the waves that its command has run in this directory.

    Args:
        config: A configuration. Values that it sets take precedence over measured ones.

    Returns:
        `config` with `harness.startup_seconds` and `harness.seconds_per_trial` set, where they
        can be estimated. Nothing is written to disk.

    Example:
        >>> from evalplan.execution.timing import apply_measured_timing
        >>> apply_measured_timing(ep.Config()).harness.startup_seconds is None
        True
    """
    return apply_timing(config, load_timing(config))


def load_timing(config: Config) -> Timing:
    """Return the configured timing, completed from the stored waves of the configured command."""
    harness = config.harness
    configured = Timing(harness.startup_seconds, harness.seconds_per_trial)
    if None not in configured or not harness.command or not (STATE_DIRECTORY / "salt").is_file():
        return configured
    waves = _load_waves(_get_path(harness.command))
    return estimate_timing(waves, configured, config.judge.concurrency)


def apply_timing(config: Config, timing: Timing) -> Config:
    """Return `config` with the known values of `timing`."""
    if timing == Timing():
        return config
    return config.replace(harness=config.harness.replace(**timing._asdict()))


def record_wave(command: Sequence[str], wave: WaveTiming) -> None:
    """Store the timing of a wave. A failure to do so must not cost the gate its verdict."""
    with suppress(OSError):
        create_state_directory("timing")
        path = _get_path(command)
        waves = [*_load_waves(path), wave][-MAX_STORED_WAVES:]
        write_text(path, _TimingFile(version=1, waves=waves).model_dump_json())


def estimate_timing(waves: Sequence[WaveTiming], known: Timing, concurrency: int = 1) -> Timing:
    """Return `known` with its missing values estimated from `waves`, to two significant digits.

    A wave that starts the harness several times pays its start-up each time, so the start-up of a
    wave is that of one start times the mean number of starts.
    """
    if not waves:
        return known
    startup, per_trial = known
    if per_trial is None:
        per_trial = _fit_slope(waves)
        if per_trial is None and startup is not None:
            per_trial = median((wave.wall_seconds - startup) / wave.trial_count for wave in waves)
        if per_trial is None:
            per_trial = _estimate_from_reported_seconds(waves, concurrency)
        if per_trial is None:
            return known
        per_trial = _round_seconds(max(per_trial, MIN_SECONDS_PER_TRIAL))
    if startup is None:
        per_start = median(
            (wave.wall_seconds - per_trial * wave.trial_count) / wave.start_count for wave in waves
        )
        startup = _round_seconds(max(per_start, 0) * fmean(wave.start_count for wave in waves))
    return Timing(startup, per_trial)


def _fit_slope(waves: Sequence[WaveTiming]) -> float | None:
    """Return the Theil–Sen slope of seconds on trials, which resists a wave with a cold start."""
    points = sorted(
        (wave.trial_count / wave.start_count, wave.wall_seconds / wave.start_count)
        for wave in waves
    )
    slopes = [
        (large_seconds - small_seconds) / (large - small)
        for (small, small_seconds), (large, large_seconds) in itertools.combinations(points, 2)
        if large >= MIN_SIZE_RATIO * small
    ]
    return median(slopes) if slopes else None


def _estimate_from_reported_seconds(waves: Sequence[WaveTiming], concurrency: int) -> float | None:
    """Return the seconds per trial by the harness's own account.

    A wave whose trials add up to more than its wall-clock time ran at a higher concurrency than
    the configured one, and says nothing about the start-up.
    """
    estimates = [
        busy_seconds / wave.trial_count
        for wave in waves
        if wave.reported_seconds is not None
        and (busy_seconds := wave.reported_seconds / min(concurrency, wave.trial_count))
        <= wave.wall_seconds
    ]
    return median(estimates) if estimates else None


def _round_seconds(seconds: float) -> float:
    return float(f"{seconds:.2g}")


def _get_path(command: Sequence[str]) -> Path:
    return STATE_DIRECTORY / "timing" / f"{derive_key(list(command))}.json"


def _load_waves(path: Path) -> list[WaveTiming]:
    try:
        return _TimingFile.model_validate_json(path.read_bytes()).waves
    except OSError, pydantic.ValidationError:
        return []
