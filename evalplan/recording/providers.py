"""Canonical names of providers and service tiers."""

from contextlib import suppress
from functools import lru_cache

lazy from genai_prices.data_snapshot import find_provider_by_id, get_snapshot

# Prefixes of OpenTelemetry's provider names that genai-prices does not recognize.
_PROVIDER_ALIASES = {"gcp": "google", "az": "azure", "x_ai": "x-ai"}
# Some instrumentations write the framework's name where the provider's belongs.
_FRAMEWORKS = ("langchain", "llamaindex", "llama_index", "crewai", "litellm", "_other")
_OLLAMA_PORT = ":11434"
# The names under which providers report a call at the ordinary price.
_STANDARD_TIERS = ("auto", "default", "standard", "on_demand", "unspecified")


@lru_cache(maxsize=1024)
def resolve_provider(name: str | None, url: str | None = None) -> str | None:
    """Return the genai-prices id of a provider, or `name` if that package does not list it.

    `url` takes precedence, because a client library reports its own vendor for every server that
    is compatible with its API.
    """
    if url:
        if _OLLAMA_PORT in url:
            return "ollama"
        with suppress(LookupError):
            return get_snapshot().find_provider(None, None, url).id
    if not name or name.lower() in _FRAMEWORKS:
        return None
    prefix = name.lower().partition(".")[0]
    provider = find_provider_by_id(get_snapshot().providers, _PROVIDER_ALIASES.get(prefix, prefix))
    return provider.id if provider else name


def normalize_tiers(*names: object) -> tuple[str | None, bool]:
    """Return the service tier that `names` describe, and whether one of them is `batch`.

    The standard tier is None. Several other tiers are joined by `+`, which no price list has.
    """
    tiers = {
        name.strip().lower().removeprefix("traffic_type_").removeprefix("on_demand_")
        for name in names
        if isinstance(name, str)
    }
    return "+".join(sorted(tiers - {*_STANDARD_TIERS, "batch", ""})) or None, "batch" in tiers
