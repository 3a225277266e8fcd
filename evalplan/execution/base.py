"""The base commit as the `run_base` callable of a gate."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from pathlib import Path

import pandas as pd

from evalplan.config import Config
from evalplan.errors import HarnessError, InputError, format_list
from evalplan.execution import git, isolation, state
from evalplan.execution.base_trials import BaseTrialStore, StoredTrial
from evalplan.execution.checkpoint import WaveResults, list_trials
from evalplan.execution.command import HarnessCommand
from evalplan.execution.edits import EditDetector
from evalplan.execution.events import BaseCheckedOut, BaseReused, Event, EventCallback
from evalplan.execution.fingerprint import describe_base_environment
from evalplan.execution.listing import list_cases
from evalplan.execution.runner import WaveRunner
from evalplan.execution.suite import add_listed_columns, read_suite_run, start_suite
from evalplan.execution.worktree import BaseCommit, check_out
from evalplan.regression.executor import Trial
from evalplan.regression.trials import check_same_judge
from evalplan.runs import Runs

# EVALPLAN_WAVE starts here for the base, so that a simulation never gives both sides one seed.
_FIRST_WAVE_NUMBER = 10**9
# A case that the base lacks is exempt from the test, so it may lack at most this fraction.
_MAX_ABSENT_FRACTION = 0.1
# They would make a package manager install the base into the candidate's environment.
_ENVIRONMENT_VARIABLES = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT", "POETRY_ACTIVE")


class BaseRunner:
    """A `run_base` callable. It checks the base out when it first needs to, until `close`.

    Args:
        base: The commit.
        command: The candidate's command.
        config: The settings.
        history: The runs of main, or None on a first day.
        on_event: Called with each progress event.
        fresh: Whether to discard the stored trials.

    Attributes:
        edits: The base's input hashes. The caller sets the expected ones to the candidate's.
        candidate: The candidate's runner, whose judge the base must share. The caller sets it.

    Raises:
        InputError: The base would run the candidate's code.
    """

    def __init__(
        self,
        base: BaseCommit,
        command: HarnessCommand,
        config: Config,
        history: Runs | None,
        on_event: EventCallback | None = None,
        *,
        fresh: bool = False,
    ) -> None:
        self._base, self._candidate_command, self._config = base, command, config
        self._on_event, self._stack = on_event, ExitStack()
        self._arguments = config.gate.base_command or command.arguments
        self._variables = {**os.environ, **command.environment}
        self._guard_directory: Path | None = None
        self.history, self.edits = history, EditDetector()
        self.candidate: WaveRunner | None = None
        for arguments in (self._arguments, config.gate.base_setup, config.gate.cases_command):
            isolation.check_references(base.root, arguments, {})
        isolation.check_references(base.root, (), self._variables)
        self._store = BaseTrialStore(
            state.create_state_directory("base") / f"{self._derive_key()}.json",
            0 if fresh else config.gate.base_max_age_seconds,
        )

    def close(self) -> None:
        """Remove the worktree."""
        self._stack.close()

    def check_installs(self) -> None:
        """Refuse an install of the checkout that the base would import, before any trial is run.

        The base's own files may shadow the install, which listing its cases shows at no cost.
        """
        harness, settings = self._candidate_command.harness, self._config.gate
        if settings.base_setup or settings.base_command:
            return
        if install := isolation.find_installed_project(self._base.root, self._program):
            is_listed_by_user = settings.cases_file or settings.cases_command
            if is_listed_by_user or not (harness and harness.can_list) or self.cases is None:
                raise isolation.make_install_error(install)

    @cached_property
    def cases(self) -> pd.DataFrame | None:
        """The base's suite, or None if it is unknown: the push may add the means to list it."""
        command, config, cases = self._command, self._config, None
        if path := config.gate.cases_file:
            path = self._move_path(path.resolve())
            config = config.replace(gate=config.gate.replace(cases_file=path))
        with self._guard_reads(), suppress(HarnessError, InputError):
            cases = list_cases(command, config, self.history)
        self.edits.add_hashes(cases)
        return cases

    def run_suite(self, cases: pd.DataFrame | None) -> Runs:
        """Return one run of the base's whole suite, which is `cases` if that is known."""
        command = self._command
        with self._guard_reads(), start_suite(command, self._config, None, cases, "base") as start:
            runs = read_suite_run(start, self._config, None, cases)
        table = add_listed_columns(runs.table, cases)
        categories = dict.fromkeys(table.columns.difference(runs.table.columns), "category")
        return replace(runs, table=table.astype(categories))

    def __call__(self, ids: Sequence[str]) -> WaveResults:
        """Return a trial for each item of `ids`: a stored one that is unused, or else a new one."""
        results: dict[int, Trial | list[Trial]] = {}
        for index, case_id in enumerate(ids):
            if stored := self._store.take_trial(case_id):
                results[index] = stored.trial
                self.edits.observed |= {case_id: stored.input_hash} if stored.input_hash else {}
        if results:
            self._emit(BaseReused(len(results)))
        pending = [index for index in range(len(ids)) if index not in results]
        if pending and not self._runner.can_repeat:
            pending = [index for index in pending if not self._store.has_served(ids[index])]
        if pending:
            results |= zip(pending, self._run_wave([ids[index] for index in pending]), strict=True)
        edited_ids = set(self.edits.list_edited())
        return [
            Trial(None, is_edited=True)
            if case_id in edited_ids
            else results.get(index, Trial(None))
            for index, case_id in enumerate(ids)
        ]

    def _run_wave(self, ids: list[str]) -> WaveResults:
        start_time, runner = time.time(), self._runner
        with self._guard_reads():
            results = runner(ids)
        if self.candidate and self.candidate.last_results and runner.last_results:
            check_same_judge(runner.last_results, self.candidate.last_results)
        hashes = self.edits.observed
        trials = [
            (
                case_id,
                StoredTrial(trial=trial, created_at=start_time, input_hash=hashes.get(case_id)),
            )
            for case_id, trial in list_trials(ids, results)
            if trial.score is not None
        ]
        self._store.save_trials(trials, len(ids))
        return results

    @cached_property
    def _runner(self) -> WaveRunner:
        assert self.candidate is not None
        if self.history and self.cases is not None and self.candidate.cases is not None:
            ids = self.candidate.baseline_runs.case_ids.intersection(
                self.candidate.cases["case_id"]
            )
            absent_ids = ids.difference(self.cases["case_id"])
            if len(absent_ids) > _MAX_ABSENT_FRACTION * len(ids):
                raise InputError(
                    f"The base lacks {len(absent_ids):,} cases that the history and the push both "
                    f"have: {format_list(absent_ids, 3)}. If they come from a file that git "
                    "ignores, copy it from $EVALPLAN_CHECKOUT with `base_setup`. Otherwise, "
                    "rebase the branch."
                )
        return WaveRunner(
            self._command,
            self._config,
            self.history,
            self.candidate.cases if self.cases is None else self.cases,
            on_event=self._on_event,
            baseline_runs=self.candidate.baseline_runs,
            # Without expected hashes, so that no stored trial depends on this push.
            edits=EditDetector(observed=self.edits.observed),
            base_offset=_FIRST_WAVE_NUMBER + self._store.request_count,
        )

    @cached_property
    def _worktree(self) -> Path:
        settings = self._config.gate
        if not (settings.base_setup or settings.base_command):
            isolation.check_dependencies(self._base, self._arguments)
        worktree = self._stack.enter_context(check_out(self._base))
        self._emit(BaseCheckedOut(self._base.commit, bool(settings.base_setup)))
        return worktree

    @cached_property
    def _command(self) -> HarnessCommand:
        """The base's command, in a worktree that is ready to run it."""
        candidate, root, worktree = self._candidate_command, self._base.root, self._worktree
        directory = self._move_path(candidate.working_directory)
        if not directory.is_dir():
            raise InputError(
                f"`base`: commit {self._base.commit:.7} has no directory "
                f"{str(directory.relative_to(worktree))!r}, so it cannot run this suite."
            )
        moved = {
            name: value.replace(str(root), str(worktree))
            for name, value in self._variables.items()
            if isolation.WORKSPACE_VARIABLE.fullmatch(name)
        }
        environment = {
            **candidate.environment,
            **moved,
            "PWD": str(directory),
            "EVALPLAN_BASE": "1",
        }
        command = replace(candidate, arguments=self._arguments, working_directory=directory)
        self._link_ignored_files()
        if self._config.gate.base_setup:
            self._run_setup(command, environment)
            environment |= self._activate_environment()
        self._guard_directory = isolation.install_guard(root, worktree)
        paths = [str(self._guard_directory), self._variables.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        arguments = (self._choose_program(), *self._arguments[1:])
        return replace(command, arguments=arguments, environment=environment)

    def _run_setup(self, command: HarnessCommand, environment: Mapping[str, str]) -> None:
        variables = {**os.environ, **environment, "EVALPLAN_CHECKOUT": str(self._base.root)}
        for name in _ENVIRONMENT_VARIABLES:
            variables.pop(name, None)
        command.run_auxiliary("base_setup", self._config.gate.base_setup, variables)
        program = self._locate_program(self._candidate_command.arguments[0])
        if install := isolation.find_installed_project(self._worktree, program):
            raise InputError(
                f"`base_setup` installed the base commit into the candidate's environment, as "
                f"{str(install)!r}, so both would run the same code. Reinstall the candidate "
                "there, and have the set-up create a virtual environment, such as .venv."
            )

    def _activate_environment(self) -> dict[str, str]:
        """Return the variables that select the packages that the set-up put in the worktree."""
        directories = list(map(self._move_path, self._list_directories()))
        venvs = [path.parent for each in directories for path in sorted(each.glob("*/pyvenv.cfg"))]
        scripts = [venv / name for venv in venvs[:1] for name in ("bin", "Scripts")]
        scripts += [each / "node_modules" / ".bin" for each in directories]
        paths = [*(str(path) for path in scripts if path.is_dir()), self._variables.get("PATH", "")]
        return {"PATH": os.pathsep.join(paths)} | ({"VIRTUAL_ENV": str(venvs[0])} if venvs else {})

    def _choose_program(self) -> str:
        """Return the program in the base's own environment if it has one, or else the shared."""
        name = self._arguments[0]
        if Path(name).name == name:
            return name
        shared = Path(os.path.normpath(self._candidate_command.working_directory / name))
        if not isolation.is_in_environment(self._base.root, shared):
            return name
        return str(own if (own := self._move_path(shared)).exists() else shared)

    def _link_ignored_files(self) -> None:
        """Share .env files, without which every case would fail, and without a set-up, packages."""
        paths = self._list_dotenv_files()
        if not self._config.gate.base_setup:
            for directory in self._list_directories():
                if (modules := directory / "node_modules").is_dir():
                    isolation.check_node_modules(self._base.root, modules)
                    paths.append(modules)
        for path in paths:
            if not (link := self._move_path(path)).exists():
                link.symlink_to(path)

    def _list_directories(self) -> list[Path]:
        """Return the candidate's working directory and its parents within the checkout."""
        directory = self._candidate_command.working_directory
        return [
            each for each in (directory, *directory.parents) if each.is_relative_to(self._base.root)
        ]

    def _list_dotenv_files(self) -> list[Path]:
        paths = (path for each in self._list_directories() for path in sorted(each.glob(".env*")))
        return [path for path in paths if path.is_file() and git.is_ignored(self._base.root, path)]

    def _move_path(self, path: Path) -> Path:
        """Return the worktree's counterpart of a path in the checkout. Others are unchanged."""
        root = self._base.root
        return self._worktree / path.relative_to(root) if path.is_relative_to(root) else path

    @property
    def _program(self) -> Path:
        return self._locate_program(self._arguments[0])

    def _locate_program(self, name: str) -> Path:
        directory = self._candidate_command.working_directory
        return isolation.locate_program(name, directory, self._variables)

    @contextmanager
    def _guard_reads(self) -> Iterator[None]:
        """Check the base's reads even if its harness failed, since they may be the cause."""
        try:
            yield
        finally:
            if self._guard_directory:
                isolation.check_recorded_reads(self._base.root, self._guard_directory)

    def _derive_key(self) -> str:
        config, command = self._config, self._candidate_command
        settings = config.model_dump(
            mode="json",
            include={
                "suite": {"where", "columns", "threshold", "scale"},
                "gate": {"base_setup", "judge"},
                "criteria": True,
            },
        )
        return state.derive_key([
            metadata.version("evalplan"),
            self._base.commit,
            self._arguments,
            command.harness and command.harness.name,
            str(command.working_directory.relative_to(self._base.root)),
            settings,
            repr(self.history and (self.history.scale, self.history.scoring)),
            describe_base_environment(self._program, self._variables),
            [path.read_bytes().hex() for path in self._list_dotenv_files()],
        ])  # fmt: skip

    def _emit(self, event: Event) -> None:
        if self._on_event:
            self._on_event(event)
