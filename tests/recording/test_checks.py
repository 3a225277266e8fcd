import asyncio

import pytest

from evalplan.recording import (
    Verdict,
    checks_first,
    checks_first_async,
)


@pytest.mark.parametrize(
    ("answer", "outcomes", "expected"),
    [
        ("", [], {"nonempty": False}),
        ("hi", [True, None, True], {"nonempty": True, "a": True, "b": None, "c": True}),
        ("hi", [True, Verdict(False)], {"nonempty": True, "a": True, "b": False}),
    ],
)
def test_checks_first_stops_at_the_first_failure(answer, outcomes, expected):
    judge = dict(zip("abc", outcomes, strict=False)).__getitem__  # An extra call is a KeyError.

    async def judge_async(criterion):
        return judge(criterion)

    verdicts = checks_first(answer, {"nonempty": bool}, "abc", judge)
    assert {name: verdict.passed for name, verdict in verdicts.items()} == expected
    assert (
        asyncio.run(checks_first_async(answer, {"nonempty": bool}, "abc", judge_async)) == verdicts
    )
