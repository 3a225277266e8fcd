"""`calibrate` and `drift` with the planner's options, so that they agree with `plan`."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, wraps
from inspect import signature
from typing import Any

from evalplan.config import Config
from evalplan.costs.model_names import find_rate_name
from evalplan.costs.prices import to_decimal
from evalplan.judges.calibration import Calibration
from evalplan.judges.calibration import calibrate as calibrate_judges
from evalplan.judges.drift import Drift
from evalplan.judges.drift import drift as test_drift
from evalplan.judges.fitness import Statistics
from evalplan.judges.power import ASSUMED_SUITE_SIZE, JudgedPowerModel, PowerSetting
from evalplan.regression.power import StratifiedPowerModel
from evalplan.tables.layout import find_column
lazy from evalplan.planning.judge_comparison import JudgeComparison, compare_judges
lazy from evalplan.planning.options import TWO_STAGE, Option
lazy from evalplan.planning.planner import Planner


@dataclass(frozen=True, repr=False, eq=False)
class PlannedCalibration(Calibration):
    """A calibration with the options of its named judges, which are computed on first use."""

    _config: Config = field(kw_only=True)

    @cached_property
    def comparison(self) -> JudgeComparison | None:
        """Each judge's best option. None unless the primary judge has a tier."""
        if self.judge not in self.fitness:
            return None
        config, record = self._config, self.record
        expensive = self.yardstick if self.yardstick in self.fitness else None
        statistics = {
            _find_model(config, name): fitness.statistics for name, fitness in self.fitness.items()
        }
        model = _find_model(config, self.judge)
        planner = _build_planner(config, self.setting, expensive, statistics)
        if self.judge == expensive or planner.builder.judge == model:
            return compare_judges(planner)
        is_cheap = bool(expensive or (record and record.cheap_judge))
        yardstick = _find_model(config, self.yardstick)
        planner = _name_judge(planner, yardstick)
        options = planner.list_judge_options(model, statistics[model], is_cheap=is_cheap)
        return compare_judges(planner, [options], yardstick)

    @property
    def options(self) -> tuple[Option, ...]:
        """Each design with each judge, as in `Plan.options`."""
        return self.comparison.options if self.comparison else ()


@dataclass(frozen=True, repr=False, eq=False)
class PlannedDrift(Drift):
    """A drift check with the options of both versions, which are computed on first use."""

    _config: Config = field(kw_only=True)

    @cached_property
    def comparison(self) -> JudgeComparison:
        """The best option of the suite's judge, and that of the new version."""
        config = self._config
        old, new = (_find_model(config, version.name) for version in (self.old, self.new))
        statistics = {old: self.old.statistics, new: self.new.statistics}
        is_old_current = _is_yardstick(self.old.power_model)
        planner = _build_planner(config, self.setting, old if is_old_current else None, statistics)
        planner = _name_judge(planner, "the reference")
        is_cheap = not is_old_current and config.judge.model is not None
        others = [
            planner.list_judge_options(name, statistics[name], is_cheap=is_cheap, priced_as=old)
            for name in (old, new)
            if name != planner.builder.judge
        ]
        return compare_judges(planner, others)

    @property
    def options(self) -> tuple[Option, ...]:
        """Each design with each judge, as in `Plan.options`."""
        return self.comparison.options


def add_options(result: Calibration | Drift, config: Config | None = None) -> Any:
    """Return a calibration or a drift check with the attributes `options` and `comparison`.

    Args:
        result: For example, the result of `compare_versions`.
        config: The configuration that `result` was made with.

    Returns:
        The same result, whose report leads with the comparison of the judges.

    Example:
        >>> from evalplan.judges.versions import compare_versions
        >>> labels = ep.read_labels(ep.example_path("labels.csv"))
        >>> result = compare_versions(labels, ep.Config(), old="small", new="small-next")
        >>> add_options(result).comparison.candidate_judge
        'small-next'
    """
    base, planned = (
        (Drift, PlannedDrift) if isinstance(result, Drift) else (Calibration, PlannedCalibration)
    )
    values = {each.name: getattr(result, each.name) for each in fields(base)}
    config = config or Config()
    if result.scale:
        config = config.replace(suite=config.suite.replace(scale=result.scale))
    return _apply_option_prices(planned(**values, _config=config))


def _apply_option_prices(result: Any) -> Any:
    """Return `result` with each judge's trial priced as in its options, which include the levers.

    A judge without options gets the same discount as the last one that has them.
    """
    is_drift = isinstance(result, Drift)
    judges = (
        {result.old.name: result.old, result.new.name: result.new} if is_drift else result.fitness
    )
    judges = {name: judge for name, judge in judges.items() if judge.dollars_per_case}
    prices = {
        option.judge: option.dollars_per_push / to_decimal(option.trial_count)
        for option in (reversed(result.options) if judges else ())
        if option.dollars_per_push and option.design != TWO_STAGE
    }
    factors = {
        name: prices[model] / judge.dollars_per_case
        for name, judge in judges.items()
        if (model := _find_model(result._config, name)) in prices
    }
    if not factors:
        return result
    for name, judge in judges.items():
        factor = factors.get(name, [*factors.values()][-1])
        amounts = {key: getattr(judge, key, None) for key in ("dollars_per_case", "dollars_needed")}
        judges[name] = replace(
            judge, **{key: each * factor for key, each in amounts.items() if each}
        )
    if is_drift:
        changes = {
            key: judges.get((each := getattr(result, key)).name, each) for key in ("old", "new")
        }
    else:
        changes = {"fitness": result.fitness | judges}
    repriced = replace(result, **changes)
    vars(repriced)["comparison"] = result.comparison
    return repriced


def _wrap_with_options[**P](function: Callable[P, Any]) -> Callable[P, Any]:
    bind = signature(function).bind

    @wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> Any:
        return add_options(function(*args, **kwargs), bind(*args, **kwargs).arguments.get("config"))

    wrapper.__module__ = __name__  # So that it can be pickled.
    return wrapper


calibrate = _wrap_with_options(calibrate_judges)
drift = _wrap_with_options(test_drift)


def _is_yardstick(model: JudgedPowerModel) -> bool:
    """Return whether the judge passes on every drop exactly, as the one that defines it does."""
    return model.predict_drop() == model.parameters.regression


def _name_judge(planner: Planner, name: str) -> Planner:
    """Return the planner with the reference as the suite's judge, unless one is configured."""
    if planner.builder.judge:
        return planner
    return replace(planner, builder=replace(planner.builder, judge=name), is_reference=True)


def _find_model(config: Config, column: str) -> str:
    """Return the configured model that a column of the labels names, or else `column`."""
    models = filter(None, (config.judge.model, config.judge.cheap_model))
    return find_column(list(models), column) or column


def _build_planner(
    config: Config,
    setting: PowerSetting,
    expensive: str | None,
    statistics: dict[str, Statistics],
) -> Planner:
    """Return the planner for the suite that `setting` describes, without reading it again."""
    judge = config.judge.replace(model=expensive and _find_model(config, expensive))
    config = config.replace(judge=judge)
    is_priced = judge.prompt and find_rate_name(config.rates, judge.model or "")
    if (judge.model or judge.prompt) and not (is_priced or config.spend.usage):
        config = config.replace(rates={})
    if isinstance(model := setting.history_model, StratifiedPowerModel):
        return Planner.from_config(config, model.design.baseline, statistics=statistics)
    suite = config.suite.replace(runs=(), cases=setting.cases or ASSUMED_SUITE_SIZE)
    planner = Planner.from_config(config.replace(suite=suite), statistics=statistics)
    return replace(planner, is_size_assumed=setting.cases is None)
