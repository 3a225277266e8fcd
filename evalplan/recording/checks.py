"""Short-circuit grading: deterministic checks first, and no judge call after a failure."""

from collections.abc import Awaitable, Callable, Iterable, Mapping

from evalplan.errors import InputError
from evalplan.recording.cache import Verdict

type JudgeResult = Verdict | bool | None


def checks_first[T](
    answer: T,
    checks: Mapping[str, Callable[[T], bool]],
    criteria: Iterable[str],
    judge: Callable[[str], JudgeResult],
) -> dict[str, Verdict]:
    """Run every check, then call the judge for each criterion until a verdict is a failure.

    Args:
        answer: The value that each check receives.
        checks: Deterministic predicates, by name.
        criteria: The names of the judged criteria, in the order in which to grade them.
        judge: Takes a criterion's name, and returns a `Verdict`, True, False or None.

    Returns:
        The verdicts by name. Criteria after the first failure are omitted.

    Example:
        >>> from evalplan import recording
        >>> checks = {"citation": lambda text: "[1]" in text}
        >>> recording.checks_first("No source.", checks, ["tone"], lambda criterion: True)
        {'citation': Verdict(passed=False, reason='', cached=False)}
    """
    verdicts = _run_checks(answer, checks)
    for criterion in criteria:
        if not _has_failure(verdicts):
            verdicts[criterion] = _to_verdict(criterion, judge(criterion))
    return verdicts


async def checks_first_async[T](
    answer: T,
    checks: Mapping[str, Callable[[T], bool]],
    criteria: Iterable[str],
    judge: Callable[[str], Awaitable[JudgeResult]],
) -> dict[str, Verdict]:
    """Run `checks_first` with a judge that is a coroutine function.

    Args:
        answer: The value that each check receives.
        checks: Deterministic predicates, by name.
        criteria: The names of the judged criteria, in the order in which to grade them.
        judge: A coroutine function that takes a criterion's name.

    Returns:
        The verdicts by name. Criteria after the first failure are omitted.

    Example:
        >>> from evalplan import recording
        >>> import asyncio
        >>> async def judge(criterion):
        ...     return True
        >>> asyncio.run(recording.checks_first_async("Hello", {}, ["tone"], judge))
        {'tone': Verdict(passed=True, reason='', cached=False)}
    """
    verdicts = _run_checks(answer, checks)
    for criterion in criteria:
        if not _has_failure(verdicts):
            verdicts[criterion] = _to_verdict(criterion, await judge(criterion))
    return verdicts


def _run_checks[T](answer: T, checks: Mapping[str, Callable[[T], bool]]) -> dict[str, Verdict]:
    return {name: Verdict(bool(check(answer))) for name, check in checks.items()}


def _has_failure(verdicts: Mapping[str, Verdict]) -> bool:
    return any(verdict.passed is False for verdict in verdicts.values())


def _to_verdict(criterion: str, result: JudgeResult) -> Verdict:
    if isinstance(result, Verdict):
        return result
    if result not in (True, False, None):
        raise InputError(
            f"`judge` returned {result!r} for {criterion}, not a Verdict, True, False or None."
        )
    return Verdict(None if result is None else bool(result))
