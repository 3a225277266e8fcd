"""Text for the progress events of a command, and for the results of `evalplan run`."""

from statistics import fmean
from typing import Any

from evalplan.execution import events
from evalplan.execution.events import Event, WaveFinished
from evalplan.execution.suite import Rerun, SuiteRun
from evalplan.regression.executor import Trial
from evalplan.reporting.numbers import format_count, format_duration
from evalplan.reporting.registry import serialize, summarize
from evalplan.reporting.summary import Summary, SummaryTable

_FIRST_DAY_PLANS = {
    None: "the push is compared with the base commit, case by case",
    "unlisted": "the whole suite runs once on the base commit, to find its cases",
    "rules": "the whole suite runs once on the base commit, since the rules need its results",
}


def format_event(event: Event) -> str:
    """Return the progress message that `evalplan gate` prints for an event.

    Args:
        event: An event that `gate_command` or `CommandRunner` passed to `on_event`.

    Returns:
        Plain text without a final line break.

    Example:
        >>> from evalplan.execution.events import WaveStarted
        >>> from evalplan.reporting.execution import format_event
        >>> format_event(WaveStarted(wave=1, case_count=20, trial_count=24))
        'Wave 1: running 24 trials of 20 cases.'
    """
    match event:
        case events.GateStarted(outlook):
            return outlook.summary().answer
        case events.WaveStarted(wave, case_count, trial_count, is_base):
            trials = f"{trial_count:,} trials of " if trial_count > case_count else ""
            cases = format_count(case_count, "case")
            return f"{_format_wave(wave, is_base)}: running {trials}{cases}."
        case events.SuiteStarted(number, start_count):
            return f"Running the whole suite{f' ({number} of {start_count})' * (start_count > 1)}."
        case events.CasesListed(None, error):
            return (
                "The harness did not list its cases, so new ones will not run. To list them, give "
                f"--cases-file or --cases-command.{f'\n{error}' if error else ''}"
            )
        case events.CasesListed(int(case_count)):
            return f"The suite has {format_count(case_count, 'case')}."
        case events.EditsIgnored(case_count):
            return (
                f"The inputs of {format_count(case_count, 'case')} have changed. That is most of "
                "the suite, so they are compared as usual, and not treated as new."
            )
        case events.BaseResolved(reference, commit, is_candidate=True):
            return f"The base is not used: {commit:.7} is on {reference}, and has no edits to test."
        case events.BaseResolved(reference, commit):
            return f"The base is {commit:.7}, the merge base of HEAD and {reference}."
        case events.BaseCheckedOut(commit, has_setup):
            return f"Checked out the base, {commit:.7}.{' Running its set-up.' * has_setup}"
        case events.BaseReused(trial_count):
            return f"Reused {format_count(trial_count, 'stored trial')} of the base."
        case events.HistoryMissing(reason):
            return f"There is no history, so {_FIRST_DAY_PLANS[reason]}."
    assert isinstance(event, WaveFinished)
    return f"{_format_wave(event.wave, event.is_base)}: {_format_outcome(event)}"


def _format_wave(wave: int, is_base: bool) -> str:
    return f"Base wave {wave}" if is_base else f"Wave {wave}"


def _format_outcome(event: WaveFinished) -> str:
    if event.seconds is None:
        return f"resumed from a checkpoint: {_format_counts(event)}."
    if event.replayed_count and not event.scored_count:
        return (
            f"the harness replayed {format_count(event.replayed_count, 'answer')} from a cache and "
            "scored no fresh one, so the wave is no evidence about this push. Disable the "
            "harness's response cache."
        )
    return f"{_format_counts(event)}, in {format_duration(event.seconds)}."


def _format_counts(event: WaveFinished) -> str:
    parts = []
    if event.scale is None:
        failed_count = event.scored_count - event.score_sum
        parts.append(f"{event.score_sum:,.0f} passed, {failed_count:,.0f} failed")
    elif event.scored_count:
        mean_score = event.score_sum / event.scored_count
        parts.append(f"mean score {mean_score:.4g} in {format_count(event.scored_count, 'trial')}")
    if event.missing_count:
        parts.append(f"{event.missing_count:,} without a {'score' if event.scale else 'verdict'}")
    if event.replayed_count:
        parts.append(f"{format_count(event.replayed_count, 'replayed answer')} ignored")
    return ", ".join(parts)


@summarize.register
def summarize_suite_run(run: SuiteRun) -> Summary:
    answer = f"Added run {run.run_id} to the history, which now has "
    answer += f"{format_count(run.history_run_count, 'run')}."
    facts = [("Results", run.runs.summary().answer), ("File", run.path.as_posix())]
    notes = [
        "The checkout had uncommitted edits. The history should hold only runs of main: if this "
        "was not one, delete the file."
    ]
    return Summary(answer, facts, notes=notes if run.has_uncommitted_edits else [])


@summarize.register
def summarize_rerun(rerun: Rerun) -> Summary:
    notes: list[str] = []
    rows, log_paths = [], set()
    for case_id, trials in rerun.trials.items():
        scores = [trial.score for trial in trials if trial.score is not None]
        if not scores:
            result = "no result"
        elif rerun.scale:
            result = f"{fmean(scores):.4g}"
        else:
            result = f"{sum(scores):.0f} of {len(scores)} passed"
        failed = {name for trial in trials for name, score in trial.criteria.items() if score == 0}
        rows.append((case_id, result, ", ".join(sorted(failed))))
        notes += dict.fromkeys(f"{case_id}: {trial.message}" for trial in trials if trial.message)
        log_paths |= {trial.log_path for trial in trials if trial.log_path}
    header = ["Case", "Mean score" if rerun.scale else "Result", "Failed criteria"]
    width = 3 if any(row[2] for row in rows) else 2
    table = SummaryTable("Cases", header[:width], [row[:width] for row in rows], labels=width)
    every_trial = [trial for trials in rerun.trials.values() for trial in trials]
    answer = f"Ran {format_count(len(rows), 'case')}: {_format_total(every_trial, rerun)}."
    facts = [("Log", path) for path in sorted(log_paths)]
    return Summary(f"{answer} The history is unchanged.", facts, [table], notes)


def _format_total(trials: list[Trial], rerun: Rerun) -> str:
    scores = [trial.score for trial in trials if trial.score is not None]
    missing_count = len(trials) - len(scores)
    return _format_counts(
        WaveFinished(1, len(scores), sum(scores), rerun.scale, missing_count, 0, 0)
    )


@serialize.register
def serialize_rerun(rerun: Rerun) -> dict[str, Any]:
    names = ("score", "criteria", "message", "log_path")
    trials = [
        {"case_id": case_id} | {name: getattr(trial, name) for name in names}
        for case_id, trials in rerun.trials.items()
        for trial in trials
    ]
    return {"scale": rerun.scale, "trials": trials}
