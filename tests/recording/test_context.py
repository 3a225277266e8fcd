import asyncio
import dataclasses
import http.client
import json
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry import baggage, trace
from opentelemetry import context as otel

from evalplan.errors import InputError
from evalplan.recording import Context, carry, environment, get_context, headers, received, scope

SPECIAL_CHARACTERS = "a b+c,d;e=f%20/é"


def test_scope_nests_and_restores_ids():
    assert get_context() == Context()
    with scope(run_id="r", pull_request=12) as outer:
        with scope(case_id=0):
            assert get_context() == Context("r", "0", None, "12")
        assert get_context() == outer == Context("r", pull_request="12")
    assert get_context() == Context()
    with pytest.raises(dataclasses.FrozenInstanceError):
        outer.run_id = "other"


def test_carry_propagates_ids_to_threads():
    with ThreadPoolExecutor(4) as pool, scope(run_id="r"):
        carried = carry(get_context)
        assert [pool.submit(carried).result().run_id for _ in range(8)] == ["r"] * 8
        assert pool.submit(get_context).result() == Context()
    assert pickle.loads(pickle.dumps(carried))().run_id == "r"


def test_scope_isolates_asyncio_tasks():
    async def run_case(case_id):
        with scope(case_id=case_id):
            await asyncio.sleep(0.001)
            return get_context()

    async def run_suite():
        with scope(run_id="r"):
            return await asyncio.gather(*map(run_case, "abc"))

    assert asyncio.run(run_suite()) == [Context("r", case_id) for case_id in "abc"]


def test_environment_propagates_ids_to_a_subprocess():
    script = (
        "import json; from evalplan import recording\n"
        "with recording.scope(case_id='c') as ids: print(json.dumps(vars(ids)))"
    )
    with scope(run_id=SPECIAL_CHARACTERS):
        output = subprocess.check_output([sys.executable, "-c", script], env=environment())
    assert json.loads(output) == vars(Context(SPECIAL_CHARACTERS, "c"))


def test_headers_propagate_ids_over_http():
    contexts = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with received(self.headers):
                contexts.append(get_context())
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.handle_request)
        thread.start()
        connection = http.client.HTTPConnection(*server.server_address)
        with scope(run_id="r", case_id=SPECIAL_CHARACTERS, trace_id="t"):
            connection.request("GET", "/", headers=headers())
        connection.getresponse()
        connection.close()
        thread.join()
    assert contexts == [Context("r", SPECIAL_CHARACTERS, "t")]


def test_received_discards_the_server_ids(monkeypatch):
    monkeypatch.setenv("BAGGAGE", "evalplan.run_id=server")
    assert get_context().run_id == "server"
    with scope(case_id="c"), received({}):
        assert get_context() == Context()


def test_scope_keeps_other_baggage_and_the_active_trace():
    span = trace.NonRecordingSpan(trace.SpanContext(0xABC, 1, is_remote=False))
    token = otel.attach(trace.set_span_in_context(span, baggage.set_baggage("team", "search")))
    with scope(run_id="r") as ids:
        sent = headers()
    otel.detach(token)
    assert ids.trace_id == f"{0xABC:032x}"
    assert set(sent["baggage"].split(",")) == {"team=search", "evalplan.run_id=r"}


def test_scope_limits_ids_to_what_a_header_holds():
    longest = "é" * 256
    with scope(run_id=longest, case_id=longest, trace_id=longest, pull_request=longest):
        sent = headers()
    with received(sent) as ids:
        assert ids == Context(*[longest] * 4)
    with pytest.raises(InputError, match="`case_id`"):
        scope(case_id=longest + "x")
