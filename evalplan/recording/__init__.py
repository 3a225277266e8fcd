"""Components for a user's harness: id propagation, the ledger, the verdict cache and retries.

This package loads neither pandas, NumPy nor SciPy, and never calls a provider.
"""

from evalplan.recording.cache import Verdict, VerdictCache, VerdictKey
from evalplan.recording.checks import checks_first, checks_first_async
from evalplan.recording.context import (
    Context,
    carry,
    environment,
    get_context,
    headers,
    received,
    scope,
)
from evalplan.recording.recorder import Call, Recorder
from evalplan.recording.responses import extract_tokens
from evalplan.recording.retries import Retries, is_transient
from evalplan.recording.tokens import Tokens

__all__ = [
    "Call",
    "Context",
    "Recorder",
    "Retries",
    "Tokens",
    "Verdict",
    "VerdictCache",
    "VerdictKey",
    "carry",
    "checks_first",
    "checks_first_async",
    "environment",
    "extract_tokens",
    "get_context",
    "headers",
    "is_transient",
    "received",
    "scope",
]
