"""Which judge grades a push, and the target drop on that judge's scale."""

from dataclasses import replace

from evalplan.config import Config
from evalplan.costs.model_names import find_rate_name
from evalplan.errors import InputError, format_list
from evalplan.regression.baseline import Baseline, JudgeScale
from evalplan.runs import Runs
lazy from evalplan.judges.fitness import (
    JudgeStatistics,
    Statistics,
    convert_regression,
    qualifies_for_gate,
)
lazy from evalplan.judges.inputs import load_record
lazy from evalplan.judges.staleness import find_config_changes


def list_recorded_judges(config: Config, *runs: Runs | None) -> set[str]:
    """Return the values of the `judge` column, each as the configured model that it names."""
    models = list(filter(None, (config.judge.model, config.judge.cheap_model)))
    return {
        find_rate_name(models, name) or name
        for each in runs
        if each is not None and "judge" in each.table
        for name in each.table["judge"].dropna().unique()
    }


def is_graded_by_cheap_judge(config: Config, *runs: Runs | None) -> bool:
    """Return whether the `judge` column or, without one, `gate.judge` names the cheap judge."""
    judges = list_recorded_judges(config, *runs) or {config.gate.judge or ""}
    return bool(config.judge.cheap_model) and config.judge.cheap_model in judges


def apply_calibration[Main: (Baseline, Baseline | None)](
    config: Config, main: Main, *candidates: Runs
) -> tuple[Config, Main]:
    """Return `config` with its drops on the scale of the judge that grades the push.

    The returned baseline names that scale.

    Raises:
        InputError: The runs contradict `gate.judge`, or the cheap judge grades the push and its
            record is missing, stale, or does not show it fit for a gate.
    """
    history = main.runs if main else None
    _check_named_judge(config, list_recorded_judges(config, history), "baseline")
    for candidate in candidates:
        _check_named_judge(config, list_recorded_judges(config, candidate), "candidate")
    judge = config.judge
    if not is_graded_by_cheap_judge(config, history, *candidates):
        return config, name_judge_scale(config, main, judge.model)
    if judge.calibration is None and config.gate.judge is None:
        return convert_drops(config, main, None)
    return convert_drops(config, main, _load_gate_statistics(config, main))


def convert_drops[Main: (Baseline, Baseline | None)](
    config: Config, main: Main, statistics: Statistics | None
) -> tuple[Config, Main]:
    """Return the settings for the cheap judge. Without `statistics`, the drops are unchanged."""
    cheap, gate = config.judge.cheap_model, config.gate

    def convert(drop: float) -> float:
        if statistics is None:
            return drop
        return convert_regression(statistics, replace(config.get_parameters(), regression=drop))

    regression = convert(config.goal.regression)
    gate = gate.replace(
        judge=cheap,
        category_limits={name: convert(drop) for name, drop in gate.category_limits.items()},
        criterion_limits={name: convert(drop) for name, drop in gate.criterion_limits.items()},
    )
    return (
        config.replace(goal=config.goal.replace(regression=regression), gate=gate),
        name_judge_scale(config, main, cheap, None if statistics is None else regression),
    )


def name_judge_scale[Main: (Baseline, Baseline | None)](
    config: Config, main: Main, judge: str | None, converted_regression: float | None = None
) -> Main:
    """Return the baseline with its `judge_scale`, if the configuration has a cheap judge."""
    if main is None or not (judge and config.judge.cheap_model):
        return main
    if (recorded := list_recorded_judges(config, main.runs)) and judge not in recorded:
        return main
    scale = JudgeScale(
        judge=judge,
        regression=converted_regression or config.goal.regression,
        configured_regression=config.goal.regression,
        yardstick=(config.judge.model or "the reference") if converted_regression else None,
        is_verified=bool(recorded),
    )
    fall = main.fall and replace(main.fall, judge_scale=scale)
    return replace(main, judge_scale=scale, fall=fall)


def matches_metric(statistics: Statistics, config: Config, main: Baseline | None) -> bool:
    """Return whether the calibration and the suite are both of verdicts, or both of scores."""
    suite = config.suite
    is_pass_rate = main.scale is None if main else not suite.scale or suite.threshold is not None
    return isinstance(statistics, JudgeStatistics) == is_pass_rate


def _check_named_judge(config: Config, recorded: set[str], role: str) -> None:
    if (name := config.gate.judge) is None:
        return
    models = list(filter(None, (config.judge.model, config.judge.cheap_model)))
    if name not in models:
        raise InputError(
            f"`judge` is {name!r}, which is neither model nor cheap_model under [judge] "
            f"({format_list(models) or 'neither is set'})."
        )
    if recorded and name not in recorded:
        raise InputError(
            f"`judge` is {name!r}, but the {role} was graded by {format_list(sorted(recorded))}. "
            f"Grade both sides with {name}, and select its rows if the runs hold several judges."
        )


def _load_gate_statistics(config: Config, main: Baseline | None) -> Statistics:
    cheap, path = config.judge.cheap_model or "", config.judge.calibration
    if (record := load_record(config)) is None:
        cause = f"{path} is missing" if path else "calibration is not set under [judge]"
        raise InputError(
            f"the cheap judge {cheap} grades this push, but {cause}. Run `evalplan calibrate`."
        )
    if changes := find_config_changes(record, config):
        raise InputError(
            f"the calibration record {path} is stale "
            f"({format_list(change.code.replace('_', ' ') for change in changes)}), so the target "
            f"cannot be converted to the scale of {cheap}. `evalplan drift --check` gives the "
            "details, and `evalplan calibrate` writes a new record."
        )
    statistics = record.judges[cheap].statistics
    if not matches_metric(statistics, config, main):
        raise InputError(
            f"{path} and the runs measure different metrics: one a pass rate, and the other a "
            "mean score. Run `evalplan calibrate` with the suite's `scale` or `threshold`."
        )
    scoring = main.runs.scoring.default if main else config.suite
    for name, recorded, current in (
        ("threshold", record.judges[cheap].threshold, scoring.threshold),
        ("scale", record.slice.scale, scoring.scale and tuple(scoring.scale)),
    ):
        if recorded is not None and current is not None and recorded != current:
            raise InputError(
                f"{cheap} was calibrated with the {name} {recorded}, but the runs are read with "
                f"{current}. Give `{name}={recorded}`, or run `evalplan calibrate` again."
            )
    if not qualifies_for_gate(statistics):
        raise InputError(
            f"by {path}, {cheap} is not fit for a gate, so it cannot clear a push. Use the "
            "expensive judge or, for a smoke test on the cheap judge's own scale, make it the "
            "model under [judge]."
        )
    return statistics
