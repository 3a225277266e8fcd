"""Model names as harnesses, gateways and providers spell them."""

import re
from collections.abc import Collection
from dataclasses import dataclass

# Runtimes on the user's own hardware, whose calls never have a provider's price.
_LOCAL_PROVIDERS = {
    "ollama", "ollama_chat", "lmstudio", "lm_studio", "llamacpp", "llama.cpp", "llama-cpp-python",
    "llamafile", "localai", "vllm", "hosted_vllm", "sglang", "hf", "local", "local model",
}  # fmt: skip
# Provider names of OpenTelemetry, Inspect, LiteLLM and DeepEval that genai-prices does not match.
_PROVIDER_ALIASES = {
    "gcp.gen_ai": "google", "x_ai": "x-ai", "grok": "x-ai", "fireworks_ai": "fireworks",
    "kimi": "moonshotai",
}  # fmt: skip
# A cloud that serves another vendor's models, as in Inspect's `openai/azure/gpt-4o-mini`.
_HOSTS = ("azure", "bedrock", "vertex")
# Prefixes that name a client library or a resource type, and not a provider.
_NEUTRAL_PREFIX = re.compile(r"^(models|openai-api|litellm|litellm_proxy)/")
_PROVIDER_SUFFIX = re.compile(r"(.+?) \(([^()]+)\)")
_OLLAMA_TAG = re.compile(r"^[^:]+:(latest|(\d+x)?[\d.]+[bm](-[\w.-]+)?)$")
_BEDROCK_PREFIX = re.compile(r"^([a-z]+\.){1,2}(?=[a-z])")
_SNAPSHOT_SUFFIX = re.compile(r"([-@](20\d\d-?\d\d-?\d\d|[01]\d[0-3]\d|00\d|latest))?(-v\d+:\d+)?$")


@dataclass(frozen=True)
class ModelName:
    """A model's name in lower case, without its provider. `provider` is None if unknown."""

    provider: str | None
    name: str

    @property
    def is_local(self) -> bool:
        return self.provider in _LOCAL_PROVIDERS


def parse_model_name(model: str, provider: str = "") -> ModelName:
    """Split the provider from `model`. An explicit `provider` takes precedence over a prefix."""
    name, provider = _NEUTRAL_PREFIX.sub("", model.lower()), provider.lower()
    if match := _PROVIDER_SUFFIX.fullmatch(name):  # DeepEval writes `gpt-4o (Azure)`.
        name, provider = match[1], provider or match[2]
    prefix, _, rest = name.partition("/")
    if rest and provider in ("", prefix):
        provider, name = prefix, rest
    prefix, _, rest = name.partition("/")
    if rest and prefix in _HOSTS:
        provider, name = prefix, rest
    if not provider and _OLLAMA_TAG.match(name):
        provider = "ollama"
    elif not provider and _BEDROCK_PREFIX.match(name):
        provider = "aws"
    elif provider.startswith(("azure", "az.")):
        provider = "azure"
    return ModelName(_PROVIDER_ALIASES.get(provider, provider) or None, name)


def find_rate_name(rate_names: Collection[str], model: str, provider: str = "") -> str | None:
    """Return the name of the user's rate for `model`, or None.

    The most specific name wins: with the provider, as written, without the provider, and then
    without a snapshot date. A local model only takes a rate that names it as written.
    """
    parsed = parse_model_name(model, provider)
    qualified = [f"{provider}/{model}"] if provider else []
    for name in (*qualified, model):
        if name in rate_names:
            return name
    candidates = [name.lower() for name in (*qualified, model)]
    if not parsed.is_local:
        base = _BEDROCK_PREFIX.sub("", parsed.name.rpartition("/")[2])
        names = [parsed.name, base, re.sub(r"-v\d+:\d+$", "", base)]
        names += [_SNAPSHOT_SUFFIX.sub("", name, count=1) for name in (parsed.name, base)]
        candidates += [f"{parsed.provider}/{name}" for name in names if parsed.provider]
        candidates += [_SNAPSHOT_SUFFIX.sub("", model.lower(), count=1), *names]
    by_lower_case = {name.lower(): name for name in rate_names}
    return next((by_lower_case[name] for name in candidates if name in by_lower_case), None)
