"""The command that reruns a gate's broken cases, and the removal of secrets from reported text."""

import re
from collections.abc import Mapping, Sequence

from evalplan.regression.verdict import GateVerdict

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
# Shorter values, such as "1" or "false", are switches, and would match ordinary words.
_MIN_SECRET_LENGTH = 8
# More ids could exceed the 65,536 characters of a pull-request comment.
_MAX_RERUN_CASES = 100


def build_rerun_command(verdict: GateVerdict, options: Sequence[str]) -> tuple[str, ...]:
    """Return `evalplan run --cases ID... OPTION...` for the broken and the failing new cases."""
    ids = list(dict.fromkeys([*verdict.broke, *verdict.failing_added]))[:_MAX_RERUN_CASES]
    if any(case_id.startswith("-") or case_id.endswith(".toml") for case_id in ids):
        return ("evalplan", "run", *(f"--cases={case_id}" for case_id in ids), *options)
    return ("evalplan", "run", "--cases", *ids, *options) if ids else ()


def format_command_options(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Return `-- COMMAND` without secrets, or nothing for an empty `command`."""
    return ["--", *(redact_secrets(word, environment) for word in command)] if command else []


def redact_secrets(text: str, environment: Mapping[str, str]) -> str:
    """Replace the value of a variable such as OPENAI_API_KEY with its name.

    CI systems mask secrets in their logs, but not in a pull-request comment.
    """
    for name, value in environment.items():
        if len(value) >= _MIN_SECRET_LENGTH and _SECRET_NAME.search(name):
            text = text.replace(value, f"${name}")
    return text
