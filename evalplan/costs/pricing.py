"""Pricing of groups of calls, in Decimal dollars."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import pandas as pd

from evalplan.config import Rate
from evalplan.costs.prices import price_tokens
from evalplan.costs.tariffs import Gap, Tariff, TariffKey, find_tariff
from evalplan.readers.usage_columns import TOKEN_COLUMNS

UNPRICED = -1
_SUMMED_COLUMNS = ["calls", *TOKEN_COLUMNS]


@dataclass
class GroupPricer:
    """Indexes the tariffs that groups need, so that tokens are summed before they are priced."""

    rates: Mapping[str, Rate]
    _tariff_indices: dict[Tariff, int] = field(default_factory=dict)
    _key_indices: dict[TariffKey, int] = field(default_factory=dict)

    def assign_tariffs(self, groups: pd.DataFrame) -> pd.DataFrame:
        """Return `groups` with the index of each `tariff`, a `gap` or "", and `at_least`."""
        keys = groups[list(TariffKey._fields)]
        key_codes = keys.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy()
        distinct = keys.iloc[np.unique(key_codes, return_index=True)[1]]
        indices = [self._index_tariff(TariffKey(*key)) for key in distinct.itertuples(index=False)]
        tariff = np.array(indices, dtype=int)[key_codes]
        # The last element of each array is for UNPRICED.
        tariffs = self._tariff_indices
        tariff_gaps = np.array([each.gap or "" for each in tariffs] + [Gap.NO_PRICE], object)
        lacks_1h_price = np.array([each.rate.cache_write_1h is None for each in tariffs] + [True])
        gap = tariff_gaps[tariff]
        for reason, applies in (
            (Gap.MISSING_TOKENS, ~groups["has_token_counts"]),
            (Gap.CACHE_LIFETIME, (groups["cache_write_1h_tokens"] > 0) & lacks_1h_price[tariff]),
            (Gap.UNKNOWN_LIFETIME, groups["is_lifetime_unknown"]),
            (Gap.CALL_SIZE, groups["is_size_unknown"]),
            (Gap.UNPRICED_COLUMN, groups["unpriced_column"] != ""),
        ):
            gap[applies.to_numpy(bool) & (gap == "")] = reason
        return groups.assign(
            tariff=tariff, gap=pd.Series(gap, groups.index, object), at_least=gap != ""
        )

    def _index_tariff(self, key: TariffKey) -> int:
        if key not in self._key_indices:
            tariff, indices = find_tariff(key, self.rates), self._tariff_indices
            index = UNPRICED if tariff is None else indices.setdefault(tariff, len(indices))
            self._key_indices[key] = index
        return self._key_indices[key]

    def sum_dollars_by(self, groups: pd.DataFrame, column: str) -> dict[object, Decimal]:
        """Return the cost for each value of `column` that has a priced call."""
        priced = groups.loc[
            groups["tariff"] != UNPRICED, list({column, "tariff", *_SUMMED_COLUMNS})
        ]
        sums = priced.groupby([priced[column], "tariff"], sort=False)[_SUMMED_COLUMNS].sum()
        tariffs, totals = list(self._tariff_indices), dict[object, Decimal]()
        for (key, index), (calls, *tokens) in zip(sums.index, sums.values.tolist(), strict=True):
            counts = dict(zip(TOKEN_COLUMNS, tokens, strict=True))
            dollars = price_tokens(tariffs[index].rate, **counts) + tariffs[index].fee * calls
            totals[key] = totals.get(key, 0) + dollars
        return totals

    def sum_dollars(self, groups: pd.DataFrame) -> Decimal:
        """Return the cost of the groups that have a price."""
        return sum(self.sum_dollars_by(groups, "batch").values(), Decimal(0))

    def tabulate_costs(self, groups: pd.DataFrame, column: str) -> pd.DataFrame:
        """Return calls and dollars by `column`, most expensive first. Unpriced dollars are None."""
        table = groups.groupby(column).agg({"calls": "sum", "at_least": "any"})
        dollars = self.sum_dollars_by(groups, column)
        order = sorted(table.index, key=lambda key: -dollars.get(key, Decimal(0)))
        table = table.loc[order]
        table.insert(1, "dollars", np.array([dollars.get(key) for key in order], dtype=object))
        return table

    def sum_by_token_type(self, groups: pd.DataFrame) -> dict[str, tuple[int, Decimal]]:
        """Return the tokens and dollars of each price field. Call fees count as `input`."""
        groups = groups[["batch", "tariff", *_SUMMED_COLUMNS]]
        reads, writes = groups["cached_input_tokens"], groups["cache_write_tokens"]
        token_types = {
            "input": {
                "input_tokens": groups["input_tokens"] - reads - writes,
                "calls": groups["calls"],
            },
            "cached_input": {"input_tokens": reads, "cached_input_tokens": reads},
            "cache_write": {
                "input_tokens": writes,
                "cache_write_tokens": writes,
                "cache_write_1h_tokens": groups["cache_write_1h_tokens"],
            },
            "output": {"output_tokens": groups["output_tokens"]},
        }
        sums = {}
        for token_type, columns in token_types.items():
            part = groups.assign(**dict.fromkeys(_SUMMED_COLUMNS, 0) | columns)
            token_count = int(part["input_tokens"].sum() + part["output_tokens"].sum())
            sums[token_type] = token_count, self.sum_dollars(part)
        return sums


# The shortest prefix that a provider caches, by model name; the first match applies. Sources:
# `prompt_cache_min_tokens` in the model table of LiteLLM 1.117.0, and for the other Gemini and
# OpenAI models, the providers' prompt caching guides.
_MIN_CACHE_PREFIXES = (
    (r"claude-(fable|mythos|opus-5|(haiku|sonnet)-5-\d(?!\d))", 512),
    (r"claude-(haiku-4-5|4-5-haiku|opus-4-[56](?!\d)|4-[56]-opus)", 4096),
    (r"claude-(opus-4-7|3-(5-)?haiku)", 2048),
    (r"claude-(opus-4|sonnet-[45]|4-(\d-)?(opus|sonnet)|3-([57]-)?(opus|sonnet))", 1024),
    (r"gemini-2-5", 2048),
    (r"gemini-([34]|(flash|pro)-latest)", 4096),
    (r"\b(gpt-(4o|4-1\b|[5-9])|o[134]\b)", 1024),
)


def get_min_cache_prefix(model: str) -> float | None:
    """Return the minimum number of prefix tokens that `model` caches, or None if unknown."""
    name = model.lower().replace(".", "-")
    return next((size for pattern, size in _MIN_CACHE_PREFIXES if re.search(pattern, name)), None)
