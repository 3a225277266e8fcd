"""The price of one kind of call: from the user's rates, or else from the price list."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from evalplan.config import Rate
from evalplan.costs.model_names import find_rate_name
from evalplan.costs.price_list import find_listing
from evalplan.costs.prices import to_decimal

PRICE_FIELDS = ("input", "output", "cached_input", "cache_write", "cache_write_1h")
# These providers halve the price of a batch on every model that supports batches.
_HALF_PRICE_BATCH_PROVIDERS = ("openai", "azure", "anthropic", "google", "aws")
_HALF = Decimal("0.5")


class Gap(StrEnum):
    """Why the cost of some calls is only a lower bound."""

    NO_PRICE = "no_price"
    MISSING_TOKENS = "missing_tokens"
    SERVICE_TIER = "service_tier"
    BATCH = "batch"
    CACHE_LIFETIME = "cache_lifetime"
    UNKNOWN_LIFETIME = "unknown_lifetime"
    CALL_SIZE = "call_size"
    UNPRICED_COLUMN = "unpriced_column"


class TariffKey(NamedTuple):
    """What a call's price depends on. `price_day` counts from 1970, and NaN is today."""

    model: str
    provider: str = ""
    service_tier: str = ""
    batch: bool = False
    price_day: float = np.nan
    minute: int = 0
    size_threshold: int = 0


class Tariff(NamedTuple):
    """A rate with every discount applied, a fee for each call, and why it may be too low."""

    rate: Rate
    fee: Decimal = Decimal(0)
    gap: Gap | None = None


def to_datetime(day: float, minute: int = 0) -> datetime:
    """Return the UTC time of a day since 1970. An unknown day is today."""
    epoch = datetime.fromtimestamp(0, UTC)
    day = (datetime.now(UTC) - epoch).days if np.isnan(day) else day
    return epoch + timedelta(days=int(day), minutes=int(minute))


def find_tariff(key: TariffKey, rates: Mapping[str, Rate]) -> Tariff | None:
    """Return the tariff of the calls that `key` describes, or None if the model has no price."""
    when, fee = to_datetime(key.price_day, key.minute), Decimal(0)
    rate_name = find_rate_name(rates, key.model, key.provider)
    needs_listing = rate_name is None or key.service_tier
    listing = find_listing(key.model, key.provider) if needs_listing else None
    if rate_name is not None:
        prices = rates[rate_name].model_dump(include=set(PRICE_FIELDS), exclude_none=True)
        batch_factor = 1 - to_decimal(rates[rate_name].batch_discount)
    elif listing and (prices := listing.get_prices(when, key.size_threshold)).get("input"):
        prices = {"output": Decimal(0)} | prices
        fee, batch_factor = listing.get_call_fee(when), _HALF
    else:
        return None  # Unlisted, free, or billed by the second or the image.

    def scale_as_listed(context: Mapping[str, str]) -> dict[str, Decimal] | None:
        return listing.scale_prices(prices, when, key.size_threshold, context) if listing else None

    scaled, factor, gap = None, Decimal(1), None
    if key.batch:
        factor = batch_factor
        if rate_name is None and listing:
            scaled = scale_as_listed({"processing": "batch"})
            if not scaled and listing.provider not in _HALF_PRICE_BATCH_PROVIDERS:
                gap = Gap.BATCH
    elif key.service_tier:
        # OpenAI's `fast` is a service tier, and Anthropic's is a speed.
        scaled = scale_as_listed({"service_tier": key.service_tier, "speed": key.service_tier})
        if not scaled:
            # No listed flex price is below the batch price, and no other tier is below standard.
            factor = batch_factor if key.service_tier == "flex" else factor
            gap = Gap.SERVICE_TIER
    prices = scaled or {field: price * factor for field, price in prices.items()}
    return Tariff(Rate.model_validate(prices), fee, gap)
