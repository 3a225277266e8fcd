"""Estimates from recorded usage, which replace the assumptions of a forecast."""

from decimal import Decimal

import pandas as pd

from evalplan.config import Config, Rate
from evalplan.costs.case_costs import compute_case_costs
from evalplan.costs.measured import Measured, MeasuredCalls
from evalplan.costs.model_names import find_rate_name
from evalplan.costs.priced_usage import PricedUsage, count_calls, price_usage, select_billed
from evalplan.costs.pricing import UNPRICED, get_min_cache_prefix
from evalplan.costs.tariffs import TariffKey, find_tariff
from evalplan.errors import InputError, format_list
from evalplan.readers.runs import read_suite
from evalplan.readers.usage import Usage, read_usage
from evalplan.runs import Runs
from evalplan.tables.sources import Paths

RECENT_DAYS = 28  # Whole weeks, so that a weekly cycle cancels, and few enough to be current.
_NOON_MINUTE = 12 * 60  # Outside every off-peak period, so the forecast uses the full price.
_MEAN_COLUMNS = ["input_tokens", "output_tokens", "cached_input_tokens", "cache_write_tokens"]


def measure_usage(
    usage: Paths | pd.DataFrame | Usage, config: Config, runs: Runs | None = None
) -> Measured:
    """Return the estimates from the last four weeks. Every role but `judge` is the system's.

    If the usage has several systems, `runs`, or else the runs that `config` names, select one.
    """
    priced = price_usage(read_usage(usage), config.rates)
    groups = _select_recent_groups(priced, config, runs)
    billed = select_billed(groups)
    # Calls without a run id cannot be divided by the number of cases in their run.
    case_counts = priced.count_cases(groups[groups["run_id"] != ""])
    if not case_counts.any():
        case_counts = case_counts + (config.suite.cases or 0)
    case_counts = case_counts[case_counts > 0]
    in_runs, case_count = groups[groups["run_id"].isin(case_counts.index)], int(case_counts.sum())

    def compute_calls_per_case(is_judge: bool, default: float) -> float:
        calls = count_calls(in_runs, (in_runs["is_judge"] == is_judge) & ~in_runs["is_retry"])
        return calls / case_count if calls else default

    successful = groups[(groups["status"] == "ok") & groups["has_token_counts"]]
    rates = _find_missing_rates(successful, config)
    judge = system = None
    if len(judge_groups := successful[successful["is_judge"]]):
        assumed = sum(each.samples * each.calls_per_sample for each in config.criteria.values())
        model = _select_judge_model(judge_groups, config)
        judge_groups = judge_groups[judge_groups["model"] == model]
        judge = _average_calls(judge_groups, model, compute_calls_per_case(True, assumed or 1))
    if len(system_groups := successful[~successful["is_judge"]]):
        model, blended_rates = _blend_system_models(priced, system_groups)
        calls_per_case = compute_calls_per_case(False, config.system.calls_per_case)
        system = _average_calls(system_groups, model, calls_per_case)
        rates |= blended_rates

    dollars_per_case = dollars_per_week = None
    if not (billed["tariff"] == UNPRICED).any():
        if case_count:
            dollars_per_case = priced.pricer.sum_dollars(select_billed(in_runs)) / case_count
        if (day_count := groups["day"].max() - groups["day"].min() + 1) >= 7:
            dollars = priced.pricer.sum_dollars(billed.dropna(subset="day"))
            dollars_per_week = dollars * 7 / int(day_count)
    return Measured(
        judge=judge,
        system=system,
        failure_rate=_compute_fraction(billed, billed["status"] == "error"),
        failed_call_share=_compute_failure_cost_ratio(priced, billed),
        verdict_cache_hit_rate=_compute_hit_rate(groups),
        cases_per_run=case_count / len(case_counts) if case_count else None,
        dollars_per_case=dollars_per_case,
        dollars_per_week=dollars_per_week,
        rates=rates,
    )


def measure_case_costs(
    usage: Paths | pd.DataFrame | Usage, config: Config, runs: Runs | None = None
) -> pd.DataFrame:
    """Return the mean `dollars` and `seconds` of one fresh trial, indexed by case id.

    The calls are those that `measure_usage` uses. Replays and batch calls count as ordinary
    calls, and retries are included. A value that the usage does not determine is NaN.
    """
    usage = read_usage(usage)
    priced = price_usage(usage, config.rates)
    groups = _select_recent_groups(priced, config, runs)
    run_ids = groups.loc[groups["run_id"] != "", "run_id"].unique().tolist()
    return compute_case_costs(usage, priced.pricer, run_ids, runs)


def _select_recent_groups(usage: PricedUsage, config: Config, runs: Runs | None) -> pd.DataFrame:
    groups = _select_system(usage.groups, config, runs)
    return groups[~(groups["day"] <= groups["day"].max() - RECENT_DAYS)]


def _select_system(groups: pd.DataFrame, config: Config, runs: Runs | None) -> pd.DataFrame:
    """Drop the runs that share no model with the runs of the system in `runs`."""
    models = groups[~groups["is_judge"]].groupby("run_id")["model"].agg(frozenset)
    if models.nunique() < 2 or (runs is None and not config.suite.runs):
        return groups
    runs = read_suite(config) if runs is None else runs
    if "system" not in runs.table:
        return groups
    system_models = frozenset().union(*models[models.index.isin(runs.run_ids)])
    if not system_models and not frozenset.intersection(*models):
        raise InputError(
            f"The usage is of several systems ({format_list(sorted(frozenset().union(*models)))}), "
            "and none of its run ids is among the results of "
            f"{runs.table['system'].dropna().iloc[0]}. Give the usage of that system alone."
        )
    other_runs = models.index[models.map(system_models.isdisjoint)] if system_models else []
    return groups[~groups["run_id"].isin(other_runs)]


def _compute_fraction(groups: pd.DataFrame, mask: pd.Series) -> float | None:
    return count_calls(groups, mask) / int(groups["calls"].sum()) if len(groups) else None


def _average_calls(groups: pd.DataFrame, model: str, calls_per_case: float) -> MeasuredCalls:
    tokens = (groups[_MEAN_COLUMNS].sum() / groups["calls"].sum()).to_dict()
    timed_calls, seconds = groups.loc[~groups["batch"], ["timed_calls", "seconds"]].sum()
    seconds_per_call = float(seconds / timed_calls) if timed_calls else None
    return MeasuredCalls(model, calls_per_case, **tokens, seconds_per_call=seconds_per_call)


def _select_judge_model(groups: pd.DataFrame, config: Config) -> str:
    """Return the configured judge if it was used, or else the most used, the cheap one last."""
    calls, judge = groups.groupby("model")["calls"].sum(), config.judge

    def rank_model(model: str) -> tuple[bool, bool, int]:
        is_main, is_cheap = (
            bool(name and find_rate_name([name], model))
            for name in (judge.model, judge.cheap_model)
        )
        return is_main, not is_cheap, calls[model]

    return max(calls.index, key=rank_model)


def _blend_system_models(usage: PricedUsage, groups: pd.DataFrame) -> tuple[str, dict[str, Rate]]:
    """Return the system's model. Several models become one, at their token-weighted mean rate."""
    models = sorted(groups["model"].unique())
    if len(unpriced := groups.loc[groups["tariff"] == UNPRICED, "model"]):
        return unpriced.min(), {}  # The forecast then asks for this model's price.
    if len(models) == 1:
        return models[0], {}
    prices = {
        field: dollars * 1_000_000 / tokens
        for field, (tokens, dollars) in usage.pricer.sum_by_token_type(groups).items()
        if tokens
    }
    name = " + ".join(models)
    return name, {name: Rate.model_validate({"input": Decimal(0), "output": Decimal(0)} | prices)}


def _find_missing_rates(groups: pd.DataFrame, config: Config) -> dict[str, Rate]:
    """Return a rate for each model that `config.rates` lacks under that exact name.

    A list price is that of the model's most used provider and service tier, on its last day.
    """
    rates = {}
    for model, calls in groups[~groups["model"].isin(list(config.rates))].groupby("model"):
        provider, tier = calls.groupby(["provider", "service_tier"])["calls"].sum().idxmax()
        key = TariffKey(model, provider, tier, price_day=calls["day"].max(), minute=_NOON_MINUTE)
        if (rate_name := find_rate_name(config.rates, model, provider)) is not None:
            rates[model] = config.rates[rate_name]
        elif tariff := find_tariff(key, {}):
            rates[model] = tariff.rate.replace(min_cache_prefix=get_min_cache_prefix(model))
    return rates


def _compute_failure_cost_ratio(usage: PricedUsage, billed: pd.DataFrame) -> float:
    """Return the mean cost of a failed attempt over that of a successful one, 1 where unknown."""
    is_failed = billed["status"] == "error"
    is_known = (billed["tariff"] != UNPRICED) & billed["has_token_counts"]
    success_dollars = usage.pricer.sum_dollars(billed[~is_failed & is_known])
    if not (is_failed & is_known).any() or not success_dollars:
        return 1.0
    ratio = float(usage.pricer.sum_dollars(billed[is_failed & is_known]) / success_dollars)
    equivalent_calls = ratio * count_calls(billed, ~is_failed & is_known)
    unknown_calls = count_calls(billed, is_failed & ~is_known)
    return (equivalent_calls + unknown_calls) / count_calls(billed, is_failed)


def _compute_hit_rate(groups: pd.DataFrame) -> float | None:
    """Return the verdict cache's hit rate on pull requests, or on all runs if there are none."""
    requests = groups[groups["is_judge"] & ~groups["is_retry"]]
    if (on_pull_request := requests["pull_request"] != "").any():
        requests = requests[on_pull_request]
    return _compute_fraction(requests, requests["status"] == "cached") or None
