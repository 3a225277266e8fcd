"""A gate run through a harness command, with its base commit, its suite and a checkpoint."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path

import pandas as pd

from evalplan.config import Config
from evalplan.errors import HarnessError, InputError
from evalplan.execution import git
from evalplan.execution.base import BaseRunner
from evalplan.execution.checkpoint import Checkpoint
from evalplan.execution.command import HarnessCommand, build_command, parse_command
from evalplan.execution.edits import EditDetector, get_stable_hashes
from evalplan.execution.events import (
    BaseResolved,
    EditsIgnored,
    EventCallback,
    GateStarted,
    HistoryMissing,
)
from evalplan.execution.fingerprint import take_fingerprint
from evalplan.execution.history import load_history
from evalplan.execution.listing import build_catalog, discover_cases
from evalplan.execution.rerun import build_rerun_command, format_command_options
from evalplan.execution.runner import WaveRunner
from evalplan.execution.seed import derive_seed
from evalplan.execution.signals import interrupt_on_termination
from evalplan.execution.timing import apply_timing, load_timing
from evalplan.execution.worktree import resolve_base
from evalplan.planning.gates import build_gate
from evalplan.regression.gate import Gate
from evalplan.regression.rules import select_must_pass
from evalplan.regression.verdict import GateVerdict
from evalplan.runs import Runs
from evalplan.tables.layout import find_column


def gate_command(
    command: Sequence[str | os.PathLike[str]],
    history: Runs | None = None,
    config: Config | None = None,
    *,
    regression: float | None = None,
    harness: str | None = None,
    base: str | None = None,
    seed: int | str | None = None,
    max_cases: int | None = None,
    max_dollars: Decimal | float | None = None,
    max_seconds: float | None = None,
    fresh: bool = False,
    working_directory: str | os.PathLike[str] | None = None,
    environment: Mapping[str, str] | None = None,
    output_paths: Collection[Path] = (),
    on_event: EventCallback | None = None,
) -> GateVerdict:
    """Decide a push by running `command` in waves, as `evalplan gate` does.

    The waves are sized for the harness's measured start-up time. A gate that was interrupted, or
    that exhausted its budget, resumes if the code, the environment and the settings are unchanged.

    Args:
        command: The program and its arguments, which run the whole suite once. No shell is used.
        history: The runs of main. By default, those that `config` names. Without any, a base is
            required.
        config: The settings, as from `load_config`. By default, `Config()`.
        regression: The drop to detect, in place of the configured one.
        harness: The name of an adapter, or "custom". By default, the configured one, or else the
            harness that wrote `history` if `command` starts it, or else "custom".
        base: A git reference, in place of the configured one. Its merge base with HEAD is run to
            confirm an alarm.
        seed: Chooses the cases. By default, the git commit and any uncommitted edits.
        max_cases: The budget in trials. A gate that exhausts a budget ends "undecided".
        max_dollars: The budget in dollars.
        max_seconds: The budget in wall-clock time.
        fresh: Whether to discard the waves of an unfinished gate, and the base's stored trials.
        working_directory: Where the command runs. By default, the current directory.
        environment: Variables to set for the command, in addition to the current ones.
        output_paths: Files that the caller writes, whose changes do not prevent resuming.
        on_event: Called with each progress event of `evalplan.execution.events`.

    Returns:
        The verdict, whose `decision` is "clear", "regression" or "undecided".

    Raises:
        HarnessError: The command failed, timed out, or returned stale or other cases.
        InputError: The base would run the candidate's code, or there is nothing to compare with.

    Example:
        >>> import sys
        >>> history = ep.read_runs(ep.example_path("runs.csv"))
        >>> command = [sys.executable, "-m", "evalplan.harnesses.simulated", "--drop", "0.6"]
        >>> print(ep.gate_command(command, history, seed=1).decision)
        regression
    """
    config = config or Config()
    config = config.replace(
        goal=config.goal.replace(regression=regression),
        gate=config.gate.replace(base=base),
        harness=config.harness.replace(command=parse_command(command), name=harness),
    )
    history, emit = history or load_history(config), on_event or (lambda event: None)
    candidate = build_command(config, history, working_directory, environment, max_seconds)
    directory, variables = candidate.working_directory, {**os.environ, **candidate.environment}
    seed = derive_seed(directory, output_paths) if seed is None else seed
    has_budget = (max_cases, max_dollars, max_seconds) != (None, None, None)
    with interrupt_on_termination(), ExitStack() as stack:
        run_base = _create_base_runner(candidate, config, history, emit, fresh=fresh)
        if run_base:
            stack.enter_context(closing(run_base))
        # Before the listing, which may write ignored files, as a wave does.
        settings = config.model_dump(mode="json", exclude={"harness": {"timeout_seconds"}})
        checkpoint = Checkpoint(
            [settings, str(seed), history and _compute_history_digest(history)],
            partial(take_fingerprint, candidate.arguments, directory, variables, output_paths),
            load_timing(config),
            fresh=fresh,
        )
        stack.callback(checkpoint.suspend)
        try:
            cases = discover_cases(candidate, config, history, emit)
            suite = cases
            if run_base:
                run_base.check_installs()
            if history is None and run_base:
                can_run_suite = max_cases is None and max_dollars is None
                history, suite = _prepare_first_day(run_base, config, cases, emit, can_run_suite)
                config = config if history else _resolve_must_pass(config, suite, cases)
        except TimeoutError:
            raise HarnessError("`max_seconds` elapsed before the first wave.") from None
        gate = _build_gate(apply_timing(config, checkpoint.timing), candidate, history, suite)
        emit(GateStarted(gate.outlook))
        edits = EditDetector(get_stable_hashes(history))
        edits.add_hashes(cases)
        if run_base:
            run_base.edits.expected = edits.observed
            edits.expected = edits.expected if history else run_base.edits.observed
        if not edits.list_edited() and (changed_ids := edits.list_changed()):
            emit(EditsIgnored(len(changed_ids)))
        run_cases = WaveRunner(
            candidate,
            config,
            history,
            cases if history or cases is not None else suite,
            on_event=emit,
            baseline_runs=gate.baseline.runs if gate.baseline else None,
            checkpoint=checkpoint,
            edits=edits,
        )
        if run_base:
            run_base.candidate = run_cases
        verdict = gate.run(
            run_cases,
            seed,
            run_base,
            None if cases is None else cases["case_id"].tolist(),
            edited_ids=edits.list_edited(),
            max_cases=max_cases,
            max_dollars=max_dollars,
            max_seconds=max_seconds,
        )
        # Only unfinished work is resumed: a hosted model may have changed by the next run.
        if verdict.decision != "undecided" or verdict.missing or not has_budget:
            checkpoint.clear()
    options = format_command_options(candidate.arguments, variables)
    return replace(
        verdict,
        mean_scores=run_cases.summarize_scores(),
        rerun_command=build_rerun_command(verdict, options),
    )


def _create_base_runner(
    command: HarnessCommand,
    config: Config,
    history: Runs | None,
    emit: EventCallback,
    *,
    fresh: bool,
) -> BaseRunner | None:
    settings, cause = config.gate, "no base commit"
    if settings.base:
        base = resolve_base(settings.base, command.working_directory)
        is_candidate = not settings.base_command and git.is_checked_out(base.root, base.commit)
        emit(BaseResolved(base.reference, base.commit, is_candidate))
        if not is_candidate:
            return BaseRunner(base, command, config, history, emit, fresh=fresh)
        cause = "the base is the commit under test"
    if history is None:
        raise InputError(
            f"There is nothing to compare with: no past results, and {cause}. On a branch, give "
            "`base='origin/main'`. Or give `runs`, to which `evalplan run` on main adds results."
        )
    return None


def _prepare_first_day(
    run_base: BaseRunner,
    config: Config,
    cases: pd.DataFrame | None,
    emit: EventCallback,
    can_run_suite: bool,
) -> tuple[Runs | None, pd.DataFrame | None]:
    """Return no history and the base's cases, or else a run of the base and the candidate's cases.

    That run is needed where only results show the cases, or the columns that the rules name.
    """
    suite, rules = cases if run_base.cases is None else run_base.cases, config.gate
    has_limits = rules.category_limits or rules.criterion_limits
    if suite is not None and not has_limits and all(find_column(suite, n) for n in rules.must_pass):
        emit(HistoryMissing(None))
        return None, suite
    if not can_run_suite:
        raise InputError(
            "Without a history, this gate must first run the whole suite on the base, which a "
            "budget does not allow. Run `evalplan run` on main, or omit `max_cases` and "
            "`max_dollars`."
        )
    emit(HistoryMissing("unlisted" if suite is None else "rules"))
    run_base.history = run_base.run_suite(suite)
    return run_base.history, cases


def _resolve_must_pass(
    config: Config, base_cases: pd.DataFrame | None, cases: pd.DataFrame | None
) -> Config:
    """Select by both commits' columns, since a rule may match only cases that the push adds."""
    assert base_cases is not None
    selected = select_must_pass(config.gate.must_pass, None, pd.concat([base_cases, cases]))
    ids = base_cases.loc[base_cases["case_id"].isin(selected), "case_id"].tolist()
    return config.replace(gate=config.gate.replace(must_pass={"case_id": ids}))


def _build_gate(
    config: Config, command: HarnessCommand, history: Runs | None, cases: pd.DataFrame | None
) -> Gate:
    if history is None:  # The settings that a history would otherwise determine.
        catalog = build_catalog(config, None, cases)
        config = config.replace(suite=config.suite.model_copy(update={"scale": catalog.scale}))
        if command.harness and not command.harness.can_repeat(catalog):
            config = config.replace(harness=config.harness.replace(max_repeats=1))
    return build_gate(config, history, cases)


def _compute_history_digest(history: Runs) -> str:
    identity = [list(history.run_ids), list(history.case_ids), history.scoring]
    digest = hashlib.sha256(repr(identity).encode())
    digest.update(history.score_sums)
    digest.update(history.trial_counts)
    return digest.hexdigest()
