"""List prices from the genai-prices package, which bundles them: nothing is downloaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, time
from decimal import Decimal
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

lazy from genai_prices.data_snapshot import get_snapshot

from evalplan.costs.model_names import parse_model_name

if TYPE_CHECKING:  # `dataclass` evaluates annotations, which would resolve a lazy import.
    from genai_prices.types import ModelInfo

# The genai-prices key of each field of `Rate`.
_PRICE_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


@dataclass(frozen=True)
class Listing:
    """A model in the price list."""

    provider: str
    model: ModelInfo

    @property
    def name(self) -> str:
        """The entry that matched. The report shows it, because matching is loose."""
        return f"{self.provider}/{self.model.id}"

    def get_size_thresholds(self) -> list[int]:
        """Return the input sizes from which a higher price applies to the whole call."""
        prices = [price for each in self._get_schedules() for price in vars(each.prices).values()]
        return sorted({tier.start + 1 for price in prices for tier in getattr(price, "tiers", ())})

    def get_minute_thresholds(self) -> list[int]:
        """Return the minutes of a UTC day at which off-peak prices start or end."""
        constraints = [getattr(each, "constraint", None) for each in self._get_schedules()]
        clocks = [
            getattr(each, key, None) for each in constraints for key in ("start_time", "end_time")
        ]
        times = [datetime.combine(datetime.now(UTC), clock) for clock in clocks if clock]
        return sorted({60 * t.utctimetuple().tm_hour + t.utctimetuple().tm_min for t in times})

    def get_prices(
        self, when: datetime, input_tokens: int, context: Mapping[str, str] | None = None
    ) -> dict[str, Decimal]:
        """Return the listed dollars per million tokens, keyed by the fields of `Rate`."""
        listed = self.model.get_prices(when, context)
        prices = {
            field: _select_size_tier(getattr(listed, key), input_tokens)
            for field, key in _PRICE_KEYS.items()
        }
        return {field: price for field, price in prices.items() if price is not None}

    def get_call_fee(self, when: datetime) -> Decimal:
        return (
            _select_size_tier(self.model.get_prices(when).requests_kcount, 0) or Decimal(0)
        ) / 1000

    def scale_prices(
        self,
        prices: Mapping[str, Decimal],
        when: datetime,
        input_tokens: int,
        context: Mapping[str, str],
    ) -> dict[str, Decimal] | None:
        """Scale standard `prices` as the list does for `context`; None if it is not listed.

        genai-prices starts a variant on the day that it was verified, and silently gives the
        standard price before then. An earlier call gets the ratio of that first day.
        """
        variants = [
            variant
            for variant in self.model.price_variants or ()
            if variant.when.items() <= context.items()
        ]
        if not variants:
            return None
        starts = [getattr(variant.constraint, "start_date", None) for variant in variants]
        if all(starts):
            when = max(when, datetime.combine(min(filter(None, starts)), time(), UTC))
        standard = self.get_prices(when, input_tokens)
        special = self.get_prices(when, input_tokens, context)
        if not standard.get("input"):
            return None
        keys = {field: field if standard.get(field) else "input" for field in prices}
        return {field: prices[field] * special[key] / standard[key] for field, key in keys.items()}

    def _get_schedules(self) -> list[Any]:
        """Return every object that has `prices`, with or without a `constraint`."""
        prices = self.model.prices
        dated = prices if isinstance(prices, list) else [self.model]
        return [*dated, *(self.model.price_variants or ())]


def _select_size_tier(price: Any, input_tokens: int) -> Decimal | None:
    reached = [tier.price for tier in getattr(price, "tiers", ()) if input_tokens > tier.start]
    return reached[-1] if reached else getattr(price, "base", price)


def get_price_list_version() -> str:
    return f"genai-prices {metadata.version('genai-prices')}"


@cache
def find_listing(model: str, provider: str = "") -> Listing | None:
    """Return the listing of `model` at its provider. No other provider's price is substituted."""
    parsed = parse_model_name(model, provider)
    if parsed.is_local or not parsed.name:
        return None
    # Providers differ in whether their model ids include the vendor, as in `openai/gpt-oss-120b`.
    for name in (parsed.name, parsed.name.rpartition("/")[2], f"{parsed.provider}/{parsed.name}"):
        try:
            found, info = get_snapshot().find_provider_model(name, None, parsed.provider, None)
        except LookupError:
            continue
        return Listing(found.id, info)
    return None
