"""Where the prices of a cost report came from, and which costs are only lower bounds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from evalplan.costs.model_names import find_rate_name
from evalplan.costs.price_list import find_listing, get_price_list_version
from evalplan.costs.priced_usage import PricedUsage, count_calls
from evalplan.costs.pricing import UNPRICED
from evalplan.costs.tariffs import Gap


@dataclass(frozen=True)
class PriceGap:
    """Billed calls whose cost is a lower bound. `detail` is the service tier or the column."""

    reason: Gap
    model: str
    detail: str
    calls: int


@dataclass(frozen=True)
class PriceCoverage:
    """The sources of the prices, and what they do not cover.

    Attributes:
        estimated_models: The entry of `price_list` that priced each model without a rate.
        matched_rates: The rate that priced each model under another name, such as a dated one.
        undated_estimates: The calls that were estimated at today's price for lack of a time.
        calls_without_tokens: The billed calls that lack a token count.
        replays_without_cost: The replays whose original cost is not fully known.
        price_gaps: Every reason why the total is a lower bound.
    """

    estimated_models: dict[str, str]
    matched_rates: dict[str, str]
    price_list: str | None
    undated_estimates: int
    calls_without_tokens: int
    replays_without_cost: int
    price_gaps: tuple[PriceGap, ...]


def assess_coverage(usage: PricedUsage) -> PriceCoverage:
    groups, billed = usage.groups, usage.billed
    has_tokens = groups["input_tokens"] + groups["output_tokens"] > 0
    priced = groups[(groups["tariff"] != UNPRICED) & has_tokens]
    undated_calls = (priced["calls"] * priced["day"].isna()).groupby(
        [priced["model"], priced["provider"]]
    )
    estimated_models, matched_rates, undated_estimates = {}, dict[str, str](), 0
    provider_counts = priced.groupby("model")["provider"].nunique()
    for (model, provider), undated_count in undated_calls.sum().items():
        name = f"{provider}/{model}" if provider and provider_counts[model] > 1 else model
        if (rate_name := find_rate_name(usage.pricer.rates, model, provider)) is not None:
            matched_rates |= {name: rate_name} if rate_name != name else {}
        elif listing := find_listing(model, provider):
            estimated_models[name] = listing.name
            undated_estimates += int(undated_count)
    return PriceCoverage(
        estimated_models=estimated_models,
        matched_rates=matched_rates,
        price_list=get_price_list_version() if estimated_models else None,
        undated_estimates=undated_estimates,
        calls_without_tokens=count_calls(billed, ~billed["has_token_counts"]),
        replays_without_cost=count_calls(
            groups, groups["at_least"] & (groups["status"] == "cached")
        ),
        price_gaps=_list_gaps(billed[billed["at_least"]]),
    )


def _list_gaps(groups: pd.DataFrame) -> tuple[PriceGap, ...]:
    detail = np.select(
        [groups["gap"] == Gap.SERVICE_TIER, groups["gap"] == Gap.UNPRICED_COLUMN],
        [groups["service_tier"], groups["unpriced_column"]],
        "",
    )
    calls = groups.assign(detail=detail).groupby(["gap", "model", "detail"])["calls"].sum()
    return tuple(
        PriceGap(Gap(reason), model, detail, int(count))
        for (reason, model, detail), count in calls.items()
    )
