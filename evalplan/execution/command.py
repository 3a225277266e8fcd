"""One start of a harness command: its scratch directory, its request and its exit status."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from evalplan import harnesses
from evalplan.config import Config
from evalplan.errors import HarnessError, InputError
from evalplan.execution import state
from evalplan.execution.process import read_log_tail, run_process
from evalplan.execution.signals import interrupt_on_termination
from evalplan.harnesses.base import Harness, Request, format_id_lines
from evalplan.runs import Runs
from evalplan.tables.output import write_text

CUSTOM_HARNESS = "custom"
_PLACEHOLDER = re.compile(r"\{(cases|results|out)\}")
# Success, and what test runners (1) and promptfoo (100) exit with when a case fails.
_CUSTOM_EXIT_STATUSES = (0, 1, 100)


@dataclass(frozen=True)
class Start:
    """A finished start of the command.

    Attributes:
        harness: The adapter, or None for the custom protocol.
        ids: The requested trials. It is empty if an adapter was asked for the whole suite.
        request: What the adapter added to the command.
        scratch: The directory of this start, which has `out` and `log_path`.
        start_time: The Unix time at which the command started.
        exit_status: The command's exit status.
    """

    harness: Harness | None
    ids: Sequence[str]
    request: Request
    scratch: Path
    start_time: float
    exit_status: int

    @property
    def out(self) -> Path:
        return self.scratch / "out"

    @property
    def log_path(self) -> Path:
        return self.scratch / "log.txt"


@dataclass(frozen=True)
class HarnessCommand:
    """A command with its adapter, directory and variables. `deadline` is on `time.monotonic`."""

    arguments: tuple[str, ...]
    harness: Harness | None
    working_directory: Path
    timeout_seconds: float
    environment: Mapping[str, str] = field(default_factory=dict)
    deadline: float = math.inf

    @contextmanager
    def start(
        self,
        label: str,
        ids: Sequence[str],
        build_request: Callable[[Harness, Path, Path], Request],
        number: int = 1,
    ) -> Iterator[Start]:
        """Run the command, and add its log to any error that reading its results raises.

        Args:
            label: Names the directory and starts an error message, such as "wave 2".
            ids: The content of EVALPLAN_CASES.
            build_request: Gets the adapter, the scratch directory and the output directory.
            number: The value of EVALPLAN_WAVE.
        """
        scratch = state.create_start_directory(label)
        out, log_path = scratch / "out", scratch / "log.txt"
        out.mkdir()
        paths = {"cases": scratch / "cases.txt", "results": out / "results.csv", "out": out}
        write_text(paths["cases"], format_id_lines(ids))
        with self._enter_context():
            request = build_request(self.harness, scratch, out) if self.harness else Request()
        start_time = time.time()
        try:
            with interrupt_on_termination():
                exit_status = self._run_process(request, paths, log_path, number)
            yield Start(self.harness, ids, request, scratch, start_time, exit_status)
        except (HarnessError, InputError) as cause:
            raise add_log_tail(
                HarnessError(f"{label}: the harness failed: {cause}"), log_path
            ) from None

    def _run_process(
        self, request: Request, paths: Mapping[str, Path], log_path: Path, number: int
    ) -> int:
        command = [_PLACEHOLDER.sub(lambda m: str(paths[m[1]]), word) for word in self.arguments]
        variables = {f"EVALPLAN_{name.upper()}": str(path) for name, path in paths.items()}
        variables["EVALPLAN_WAVE"] = str(number)
        exit_status = self.run_program(
            [*command, *request.arguments],
            {**os.environ, **self.environment, **variables, **request.environment},
            log_path,
            stdin_path=paths["cases"],
        )
        if exit_status not in (self.harness.finished if self.harness else _CUSTOM_EXIT_STATUSES):
            raise HarnessError(f"it ended with exit status {exit_status}.")
        return exit_status

    def run_program(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        log_path: Path,
        *,
        stdin_path: Path = Path(os.devnull),
        stdout_path: Path | None = None,
    ) -> int:
        """Run any program in this command's directory and time limits, and return its status."""
        remaining_seconds = self.deadline - time.monotonic()
        if remaining_seconds <= 0:
            raise TimeoutError("`max_seconds` has elapsed.")
        exit_status = run_process(
            arguments,
            environment={**environment, "EVALPLAN_LOG": str(log_path)},
            marker_variable="EVALPLAN_LOG",
            working_directory=self.working_directory,
            stdin_path=stdin_path,
            stdout_path=stdout_path,
            log_path=log_path,
            timeout_seconds=min(self.timeout_seconds, remaining_seconds),
        )
        if exit_status is None and remaining_seconds < self.timeout_seconds:
            raise TimeoutError("`max_seconds` has elapsed.")
        if exit_status is None:
            raise HarnessError(
                f"it timed out after {self.timeout_seconds:g} s. If it needs longer, raise "
                "`timeout_seconds`."
            )
        if exit_status < 0:
            raise HarnessError(f"it was killed by signal {-exit_status}.")
        return exit_status

    def run_auxiliary(
        self, name: str, arguments: Sequence[str], environment: Mapping[str, str]
    ) -> Path:
        """Run the command of the setting `name`, and return the file of its standard output."""
        scratch = state.create_start_directory(name)
        log_path, stdout_path = scratch / "log.txt", scratch / "stdout.txt"
        try:
            with interrupt_on_termination():
                status = self.run_program(arguments, environment, log_path, stdout_path=stdout_path)
            if status:
                raise HarnessError(f"it ended with exit status {status}.")
        except HarnessError as cause:
            error = add_log_tail(HarnessError(f"`{name}` failed: {cause}"), stdout_path)
            raise add_log_tail(error, log_path) from None
        return stdout_path

    @contextmanager
    def _enter_context(self) -> Iterator[None]:
        """Give an adapter the command's directory and variables, such as a PYTHONPATH."""
        with ExitStack() as stack:
            if self.working_directory != Path.cwd():
                stack.enter_context(chdir(self.working_directory))
            for name, value in self.environment.items():
                if name in os.environ:
                    stack.callback(os.environ.__setitem__, name, os.environ[name])
                else:
                    stack.callback(os.environ.pop, name)
                os.environ[name] = value
            yield


def add_log_tail(error: HarnessError, log_path: Path) -> HarnessError:
    """Return `error` with the end of the log as a note."""
    if log_path.exists() and (tail := read_log_tail(log_path)):
        error.add_note(f"Its output, in {log_path}, ends with:\n{tail}")
    return error


def parse_command(command: Sequence[str | os.PathLike[str]]) -> tuple[str, ...]:
    """Return `command` as a tuple of strings."""
    if isinstance(command, str | os.PathLike) or not command:
        raise InputError(
            "`command` must be a list of the program and its arguments, such as "
            f'["pytest", "evals"], not {command!r}.'
        )
    return tuple(os.fspath(word) for word in command)


def resolve_directory(working_directory: str | os.PathLike[str] | None) -> Path:
    """Return the absolute path of an existing directory, by default the current one."""
    path = Path(working_directory or Path.cwd()).resolve()
    if not path.is_dir():
        raise InputError(f"`working_directory` is not a directory: {str(path)!r}.")
    return path


def choose_harness(
    name: str | None, command: Sequence[str], history: Runs | None
) -> Harness | None:
    """Return the adapter `name`, or the one that wrote `history` if `command` starts it.

    Without a history, it is the adapter whose program `command` names. None stands for the custom
    protocol.
    """
    if name:
        return None if name == CUSTOM_HARNESS else harnesses.get_harness(name)
    if any(map(_PLACEHOLDER.search, command)):
        return None
    if history is None:
        adapters = [each for each in harnesses.HARNESSES if each.has_program]
    else:
        writer = history.get_latest("harness", by="run_id").iloc[-1]
        adapters = [each for each in harnesses.HARNESSES if each.name == writer]
    return next((each for each in adapters if each.matches_command(command)), None)


def build_command(
    config: Config,
    history: Runs | None,
    working_directory: str | os.PathLike[str] | None = None,
    environment: Mapping[str, str] | None = None,
    max_seconds: float | None = None,
) -> HarnessCommand:
    """Return the command of `config.harness`, whose deadline is `max_seconds` from now."""
    arguments = parse_command(config.harness.command)
    state.delete_expired_files()
    return HarnessCommand(
        arguments,
        choose_harness(config.harness.name, arguments, history),
        resolve_directory(working_directory),
        config.harness.timeout_seconds,
        dict(environment or {}),
        math.inf if max_seconds is None else time.monotonic() + max_seconds,
    )
