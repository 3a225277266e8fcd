import sys
from pathlib import Path

import pandas as pd
import pytest

import evalplan as ep
from evalplan.execution.command import build_command
from evalplan.execution.edits import EditDetector, get_stable_hashes
from evalplan.execution.events import CasesListed
from evalplan.execution.listing import discover_cases, list_cases

pytestmark = pytest.mark.slow

PYTEST = [sys.executable, "-m", "pytest", "--disable-plugin-autoload"]
CASE_TEXTS = {
    "txt": "\ufeff007\r\n\r\nb, c\r\n",
    "csv": 'case_id,category\n007,safety\n"b, c",general\n',
    "jsonl": '{"case_id": "007"}\n{"case_id": "b, c"}\n',
}


def read_cases(command=("unused",), history=None, **gate):
    config = ep.Config(gate=gate, harness={"command": command})
    return list_cases(build_command(config, history), config, history)


@pytest.mark.parametrize("suffix", CASE_TEXTS)
def test_list_cases_reads_file_and_command_alike(suffix):
    path = Path(f"cases.{suffix}")
    path.write_bytes(CASE_TEXTS[suffix].encode())
    code = (
        f"import sys; print('noise', file=sys.stderr); sys.stdout.buffer.write({path.read_bytes()})"
    )
    from_file = read_cases(cases_file=path)
    assert from_file["case_id"].tolist() == ["007", "b, c"]
    assert from_file.equals(read_cases(cases_command=[sys.executable, "-S", "-c", code]))


@pytest.mark.parametrize(
    ("code", "error"), [("raise SystemExit(1)", ep.HarnessError), ("", ep.InputError)]
)
def test_list_cases_refuses_failed_or_silent_command(code, error):
    with pytest.raises(error, match="`cases_command`"):
        read_cases(cases_command=[sys.executable, "-S", "-c", code])


def test_list_cases_hashes_only_inputs_of_pytest_tests():
    def read_hashes(question, call):
        Path("test_qa.py").write_text(f"""
import pytest
class TestAnswers:
    @pytest.mark.parametrize("question", [{{"text": "{question}"}}], ids=["one"])
    def test_data(self, question): {call}(question)
def test_literal(): {call}("{question}")
@pytest.mark.parametrize("client", [object()])
def test_object(client): {call}("{question}")
""")
        return read_cases(PYTEST).set_index("case_id")["input_hash"].dropna().to_dict()

    original = read_hashes("why", "ask")
    assert list(original) == ["test_qa.TestAnswers::test_data[one]", "test_qa::test_literal"]
    assert read_hashes("why", "client.ask") == original
    assert not read_hashes("when", "ask").items() & original.items()


def test_discover_cases_reports_failed_listing():
    Path("test_qa.py").write_text("import missing_module")
    config, events = ep.Config(harness={"command": PYTEST}), []
    assert discover_cases(build_command(config, None), config, None, events.append) is None
    assert events == [CasesListed(None, events[0].error)]
    assert "missing_module" in events[0].error


@pytest.mark.parametrize(("changed_count", "expected"), [(2, ["a", "b"]), (3, [])])
def test_list_edited_is_empty_if_most_inputs_changed(changed_count, expected):
    observed = dict.fromkeys("abcd", "old") | dict.fromkeys("abcd"[:changed_count] + "n", "new")
    assert EditDetector(dict.fromkeys("abcd", "old"), observed).list_edited() == expected


def test_get_stable_hashes_omits_input_that_keeps_changing():
    hashes = {"same": "aaa", "edited": "bcc", "dated": "def"}
    rows = [(f"r{run}", name, 1, each[run]) for run in range(3) for name, each in hashes.items()]
    history = ep.read_runs(
        pd.DataFrame(rows, columns=["run_id", "case_id", "passed", "input_hash"])
    )
    assert get_stable_hashes(history) == {"same": "a", "edited": "c"}


@pytest.mark.parametrize(("exit_status", "decision"), [(0, "clear"), (1, "undecided")])
def test_gate_command_counts_omitted_cases_as_removed_only_after_success(
    make_command, exit_status, decision
):
    code = f"""
tests = "".join(f'<testcase name="t{{n}}"/>' for n in range(30, 60))
tests += '<testcase name="new"><failure/></testcase>' * {exit_status}
open(os.environ["JEST_JUNIT_OUTPUT_FILE"], "w").write(f"<testsuite>{{tests}}</testsuite>")
sys.exit({exit_status})
"""
    history = ep.read_runs(pd.DataFrame({"case_id": [f"t{n}" for n in range(60)], "passed": 1}))
    verdict = ep.gate_command(make_command(code), history, regression=0.3, harness="junit", seed=1)
    assert verdict.decision == decision
    assert set(verdict.removed) <= {f"t{n}" for n in range(30)}
    assert bool(verdict.removed) == (exit_status == 0)
    assert verdict.waves <= 3 or exit_status
