"""The interface of a harness adapter."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from evalplan.errors import HarnessError, InputError
from evalplan.runs import Runs
from evalplan.tables import documents
from evalplan.tables.layout import normalize_name

Row = dict[str, Any]

# Enough for a table's header or the first keys of a record.
_HEAD_BYTES = 2**16
# 48 bits: a collision among a million cases has a probability of 0.2%.
_DIGEST_LENGTH = 12


@dataclass
class ResultFile:
    """A file that may hold a harness's results. It is parsed once for all adapters."""

    path: Path

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()

    @cached_property
    def json(self) -> dict[str, Any]:
        """The top-level object of a .json file, or an empty dictionary for any other content."""
        content = documents.read_json(self.path) if self.suffix == ".json" else None
        return content if isinstance(content, dict) else {}

    @cached_property
    def xml(self) -> Element:
        """The root element of an XML file."""
        return documents.read_xml(self.path)

    @cached_property
    def head(self) -> str:
        """The start of the file as text, for detecting a format without parsing it."""
        if not self.path.is_file():
            return ""
        with self.path.open("rb") as file:
            return file.read(_HEAD_BYTES).decode("utf-8-sig", errors="replace")


@dataclass(frozen=True)
class Request:
    """What to add to the user's command so that it runs some trials and saves their results.

    Attributes:
        arguments: Arguments to append to the command.
        environment: Environment variables to set.
        unavoidable: Ids of cases that the harness cannot omit, although they were not requested.
    """

    arguments: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    unavoidable: Collection[str] = ()


class RepeatMode(Enum):
    """How many trials of a case one start of a harness can run."""

    #: One trial of each case.
    SINGLE = auto()
    #: The same number of trials of every case, as with `--epochs`.
    UNIFORM = auto()
    #: Any number of trials of each case.
    PER_CASE = auto()


class Harness(ABC):
    """The adapter for one eval harness: detect its files, read them and request trials.

    A subclass sets `name`, implements the five abstract methods, and is listed in
    `evalplan.harnesses.HARNESSES`. Everything else has a default.

    Attributes:
        name: The value of `--harness` and `--for`.
        aliases: Other accepted names, which also identify the program in a command.
        finished: Exit statuses of a run that completed, whether or not its cases passed.
        repeat_mode: What `request` can do with an id that occurs more than once.
        example_command: The command that `evalplan init` suggests.
        records_usage: Whether the result files normally hold token counts.
        can_select: Whether `request` limits a start to the requested cases.
        can_list: Whether `request_cases` and `read_cases` are implemented.
        has_program: Whether `matches_command` identifies the harness even without a history.

    Example:
        >>> from evalplan.harnesses import get_harness
        >>> get_harness("inspect").split_wave(["a", "b", "b", "c"])
        [['a', 'c'], ['b', 'b']]
    """

    name: str
    aliases: tuple[str, ...] = ()
    finished: tuple[int, ...] = (0,)
    repeat_mode: RepeatMode = RepeatMode.SINGLE
    example_command: tuple[str, ...] = ()
    records_usage: bool = False
    can_select: bool = True
    can_list: bool = False
    has_program: bool = True

    @abstractmethod
    def recognises(self, file: ResultFile) -> bool:
        """Return whether `file` is in this harness's format."""

    @abstractmethod
    def results(self, file: ResultFile) -> Iterable[Row]:
        """Return the rows of a runs table.

        `passed` is the harness's verdict, or None, and `score` is its number in its own units.
        `cached` marks a replayed answer. `dollars` and `seconds` go on one row of each trial.
        `message` explains a failure, and `input_hash` identifies the case's input.
        """

    @abstractmethod
    def usage(self, file: ResultFile) -> Iterable[Row]:
        """Return the rows of a usage table, with None for an unknown token count."""

    @abstractmethod
    def subset_text(self, ids: Sequence[str], runs: Runs) -> str:
        """Return the selector of `ids` in the harness's syntax. `runs` is the history."""

    @abstractmethod
    def request(self, ids: Sequence[str], runs: Runs, scratch: Path, out: Path) -> Request:
        """Request one fresh trial for each item of `ids`, which is one group of `split_wave`.

        Results go in the directory `out`, and any other file in `scratch`.
        """

    def request_suite(self, runs: Runs, scratch: Path, out: Path) -> Request:
        """Request a fresh run of the whole suite. By default, that is every case of `runs`."""
        return self.request(runs.case_ids.tolist(), runs, scratch, out)

    def request_cases(self, scratch: Path, out: Path) -> Request:
        """Request a list of the current cases, without any call to a model."""
        raise NotImplementedError

    def read_cases(self, scratch: Path, out: Path, known_ids: Collection[str]) -> Iterable[Row]:
        """Return a row for each listed case, or none if this suite cannot be listed.

        A row has `case_id`, and those columns of `results` that are known before the case runs.
        `known_ids` are the history's.
        """
        raise NotImplementedError

    def split_wave(self, ids: Sequence[str]) -> list[list[str]]:
        """Partition the trials `ids` into groups that one start each can run.

        The trials of one case may be in several groups.
        """
        counts = Counter(ids)
        if self.repeat_mode is RepeatMode.PER_CASE or not counts:
            return [list(ids)] if counts else []
        if self.repeat_mode is RepeatMode.SINGLE:
            return [
                [case_id for case_id, count in counts.items() if count > index]
                for index in range(max(counts.values()))
            ]
        return _split_by_repeat_count(counts)

    def can_repeat(self, runs: Runs) -> bool:
        """Return whether running a case of `runs` again gives a fresh trial, and not a copy."""
        return True

    def reconcile_results(self, scratch: Path, out: Path, exit_status: int) -> None:
        """Make the files in `out` agree with the outcome of the process, before they are read.

        Raises:
            HarnessError: `exit_status` reports a failure that the results do not show.
        """
        files = [ResultFile(path) for path in sorted(out.rglob("*")) if path.is_file()]
        if exit_status == 0 or not files:
            return
        rows = [row for file in files if self.recognises(file) for row in self.results(file)]
        if rows and all(row.get("passed") is True for row in rows):
            raise HarnessError(
                f"it ended with exit status {exit_status}, but its results show no failure."
            )

    def describe_repeats(self, ids: Sequence[str], runs: Runs) -> str:
        """Return the instruction for running `subset_text` when `ids` has repeats."""
        start_count = max(Counter(ids).values())
        return (
            f"Run the subset {start_count} times without a response cache, and number the trials."
        )

    def describe_unsupported(self, file: ResultFile) -> str | None:
        """If `file` is an output of this harness that cannot be read, name it and the fix."""
        return None

    def is_companion(self, path: Path) -> bool:
        """Return whether `path` is a summary or an index that is saved beside the results."""
        return False

    def matches_command(self, command: Sequence[str]) -> bool:
        """Return whether `command` starts this harness, given that it wrote the history."""
        programs = {normalize_name(Path(word).stem.partition("@")[0]) for word in command}
        return not programs.isdisjoint(map(normalize_name, (self.name, *self.aliases)))


def _split_by_repeat_count(counts: Mapping[str, int]) -> list[list[str]]:
    """Use one group for each distinct count, or for each binary digit if that needs fewer."""
    by_count: dict[int, list[str]] = defaultdict(list)
    by_digit: dict[int, list[str]] = defaultdict(list)
    for case_id, count in counts.items():
        by_count[count] += [case_id] * count
        for digit in range(count.bit_length()):
            if repeat_count := count & (1 << digit):
                by_digit[repeat_count] += [case_id] * repeat_count
    groups = min(by_count, by_digit, key=len)
    return [groups[count] for count in sorted(groups)]


def get_repeat_count(ids: Sequence[str]) -> int:
    """Return the number of times that each of `ids` occurs, which must be the same for all."""
    counts = set(Counter(ids).values())
    if len(counts) != 1:
        raise InputError("`ids` must repeat every case equally often. Use `split_wave` first.")
    return counts.pop()


def compute_digest(value: object) -> str:
    """Return a short hash of JSON data, independent of the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_DIGEST_LENGTH]


def list_cases_with_same_selector(ids: Sequence[str], runs: Runs) -> list[str]:
    """Return the cases that the harness selects by the same name as one of `ids`."""
    selectors = runs.get_latest("selector")
    return selectors.index[selectors.isin(selectors[list(ids)])].tolist()


def format_id_lines(ids: Iterable[str]) -> str:
    """Return `ids` with one on each line."""
    ids = list(ids)
    if multiline := [case_id for case_id in ids if len(case_id.splitlines()) > 1]:
        raise InputError(
            f"The case id {multiline[0]!r} has a line break, so it cannot be passed to a harness."
        )
    return "".join(f"{case_id}\n" for case_id in ids)
