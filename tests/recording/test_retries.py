import asyncio
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import pytest

import evalplan as ep
from evalplan.recording import (
    Recorder,
    Retries,
    carry,
    is_transient,
    scope,
)


def make_flaky_call(recorder, failure_count):
    errors = [TimeoutError()] * failure_count

    def call_model():
        with recorder.call("judge", "m"):
            if errors:
                raise errors.pop()
        return "done"

    return call_model


def test_retries_number_each_recorded_attempt(tmp_path):
    recorder, retries = Recorder(tmp_path), Retries(100, first_wait=0)
    second = make_flaky_call(recorder, 1)

    async def call_model():
        return second()

    assert (
        retries.call(make_flaky_call(recorder, 2))
        == asyncio.run(retries.call_async(call_model))
        == "done"
    )
    recorder.record("judge", "m")
    events = ep.read_usage(tmp_path).to_frame()
    assert events["attempt"].tolist() == [1, 2, 3, 1, 2, 1]
    assert events["status"].tolist() == ["error", "error", "ok", "error", "ok", "ok"]


def test_retries_stop_at_max_attempts(tmp_path):
    retries = Retries(100, max_attempts=3, first_wait=0)
    with pytest.raises(TimeoutError):
        retries.call(make_flaky_call(Recorder(tmp_path), 9))
    assert retries.retry_count == 2


def test_retries_enforce_the_cap_for_each_run_across_threads(tmp_path):
    recorder, retries = Recorder(tmp_path), Retries(100, cap=0.29, first_wait=0)

    def run_case(_):
        with suppress(TimeoutError):
            retries.call(make_flaky_call(recorder, 9))

    for run_id in "ab":
        with scope(run_id=run_id), ThreadPoolExecutor(8) as pool:
            list(pool.map(carry(run_case), range(100)))
    assert ep.cost(tmp_path).by_run["retries"].tolist() == [29, 29]


def test_retries_raise_a_permanent_error_at_once():
    retries = Retries(100)
    with pytest.raises(ZeroDivisionError):
        retries.call(lambda: 1 / 0)
    assert retries.retry_count == 0


def make_error(name="Error", **attributes):
    return type(name, (Exception,), attributes)()


@pytest.mark.parametrize(
    ("raised", "transient"),
    [
        (ConnectionResetError(), True),
        (urllib.error.URLError(TimeoutError()), True),
        (urllib.error.HTTPError("", 404, "", {}, None), False),
        (make_error("APITimeoutError", code=None), True),
        (make_error(status_code=429, code="rate_limit"), True),
        (make_error(status_code=401), False),
        (make_error(code=503, status="UNAVAILABLE"), True),
        (make_error(response=SimpleNamespace(status_code=529)), True),
        (make_error(response={"ResponseMetadata": {"HTTPStatusCode": 400}}), False),
        (KeyboardInterrupt(), False),
        (FileNotFoundError(), False),
    ],
)
def test_is_transient_classifies_client_errors(raised, transient):
    assert is_transient(raised) is transient
