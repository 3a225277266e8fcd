"""Progress events of a gate that runs a command. `reporting.execution` has their text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from evalplan.parameters import Scale
from evalplan.results import Result


@dataclass(frozen=True)
class GateStarted:
    """The gate has been built. `outlook` is its `Gate.outlook`."""

    outlook: Result


@dataclass(frozen=True)
class WaveStarted:
    """Wave number `wave`, from 1, is about to run `trial_count` trials of `case_count` cases.

    With `is_base`, it runs on the base commit, whose waves are numbered apart.
    """

    wave: int
    case_count: int
    trial_count: int
    is_base: bool = False


@dataclass(frozen=True)
class WaveFinished:
    """A wave has its results.

    Attributes:
        wave: The number of the wave, from 1.
        scored_count: The number of trials with a verdict or a score.
        score_sum: Their number of passes, or with `scale` the sum of their scores.
        scale: The range of the scores, or None for verdicts.
        missing_count: The number of trials without a result.
        replayed_count: The number of answers that the harness replayed from a cache.
        seconds: The wall-clock time, or None if the wave was loaded from a checkpoint.
        is_base: Whether the wave ran on the base commit.
    """

    wave: int
    scored_count: int
    score_sum: float
    scale: Scale | None
    missing_count: int
    replayed_count: int
    seconds: float | None
    is_base: bool = False


@dataclass(frozen=True)
class SuiteStarted:
    """Start `number` of `start_count` is about to run the whole suite."""

    number: int
    start_count: int


@dataclass(frozen=True)
class CasesListed:
    """The suite has `case_count` cases, or with None cannot be listed, perhaps after an `error`."""

    case_count: int | None
    error: str | None = None


@dataclass(frozen=True)
class EditsIgnored:
    """The inputs of `case_count` cases have changed, which is too many to treat them as new."""

    case_count: int


@dataclass(frozen=True)
class BaseResolved:
    """`commit` is the merge base with `reference`, and is unused if it `is_candidate` itself."""

    reference: str
    commit: str
    is_candidate: bool


@dataclass(frozen=True)
class BaseCheckedOut:
    """The base's worktree exists. With `has_setup`, its set-up command is about to run."""

    commit: str
    has_setup: bool


@dataclass(frozen=True)
class BaseReused:
    """`trial_count` trials of the base were stored by an earlier push."""

    trial_count: int


@dataclass(frozen=True)
class HistoryMissing:
    """There is no history. For any `reason`, the base's whole suite runs in its place."""

    reason: Literal["unlisted", "rules"] | None


Event = (
    GateStarted | WaveStarted | WaveFinished | SuiteStarted | CasesListed | EditsIgnored
    | BaseResolved | BaseCheckedOut | BaseReused | HistoryMissing
)  # fmt: skip
EventCallback = Callable[[Event], object]
