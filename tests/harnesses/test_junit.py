import pytest
from harness_helpers import FIXTURES, get_outcomes, write_file

from evalplan import HarnessError, InputError, compare, read_runs
from evalplan.harnesses import get_harness, read_usage_table


def format_case(name, body="", properties=(), classname="t"):
    listed = "".join(f'<property name="{key}" value="{value}"/>' for key, value in properties)
    body = f"<properties>{listed}</properties>{body}"
    return f'<testcase classname="{classname}" name="{name}" time="1.5">{body}</testcase>'


def write_suite(directory, *cases, suite="pytest", name="junit.xml"):
    return write_file(directory, f'<testsuite name="{suite}">{"".join(cases)}</testsuite>', name)


def test_pytest_results_separates_failures_from_errors(tmp_path):
    entries = [
        ("passes", "", "P"),
        ("asserts", '<failure message="AssertionError: ConnectionError: in the answer"/>', "F"),
        ("asserts", '<error message="failed on teardown"/>', "F"),
        ("raises", '<failure message="TypeError: no"/>', "F"),
        ("outage", '<failure message="openai.RateLimitError: Error code: 429"/>', "-"),
        ("setup", '<error message="failed on setup"/>', "-"),
        ("skips", "<skipped/>", "-"),
        ("xfail", '<skipped type="pytest.xfail"/>', "F"),
        ("xpass", '<failure message="[XPASS(strict)] known"/>', "P"),
    ]
    cases = [format_case(name, body) for name, body, _ in entries]
    path = write_suite(tmp_path, *cases, format_case("a", '<error message="collection failure"/>'))
    assert get_outcomes(read_runs(path)) == {f"t::{name}": code for name, _, code in entries}


def test_pytest_results_gives_score_dollars_and_seconds(tmp_path):
    path = write_suite(tmp_path, format_case("a", properties=[("score", 2), ("dollars", 0.25)]))
    trials = read_runs(path, scale=(1, 5)).trials
    assert trials[["score", "dollars", "seconds"]].to_numpy().tolist() == [[0.25, 0.25, 1.5]]
    assert get_outcomes(read_runs(path)) == {"t::a": "P"}
    assert get_outcomes(read_runs(path, threshold=4)) == {"t::a": "F"}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a[x-1-2]", "a[x-2-2]", "b[1-2]", "b[2-2]"], {"t::a[x]": "PP", "t::b": "PP"}),
        (["a[1-2]", "a[2-2]", "b"], {"t::a[1-2]": "P", "t::a[2-2]": "P", "t::b": "P"}),
        (["a[1-3]", "a[2-3]"], {"t::a[1-3]": "P", "t::a[2-3]": "P"}),
    ],
)
def test_pytest_results_reads_only_complete_repeat_suffixes(tmp_path, names, expected):
    assert get_outcomes(read_runs(write_suite(tmp_path, *map(format_case, names)))) == expected


@pytest.mark.parametrize(
    "order",
    [
        "model=a input=1 output=2 role=judge model=b input=3 output=4",
        "role=answer model=a input=1 output=2 role=judge model=b input=3 output=4",
        "input=1 output=2 model=a input=3 output=4 model=b role=judge",
        "model=a input=1 output=2 role=answer model=b input=3 output=4 role=judge",
        "model=a judge=b input=1 output=2 role=judge input=3 output=4",
    ],
)
def test_usage_reads_each_call_of_a_test(tmp_path, order):
    properties = [pair.split("=") for pair in order.replace("put=", "put_tokens=").split()]
    path = write_suite(tmp_path, format_case("a", properties=properties))
    usage = read_usage_table(path)[["role", "model", "input_tokens", "output_tokens"]]
    assert usage.to_numpy().tolist() == [["answer", "a", "1", "2"], ["judge", "b", "3", "4"]]
    assert set(read_runs(path).table["system"]) == {"a"}


def test_reconcile_results_refuses_failure_status_without_failed_test(tmp_path):
    write_suite(tmp_path, format_case("a"), format_case("b", "<skipped/>"))
    with pytest.raises(HarnessError, match="exit status 1"):
        get_harness("pytest").reconcile_results(tmp_path, tmp_path, 1)
    write_suite(tmp_path, format_case("a", "<failure/>"))
    get_harness("pytest").reconcile_results(tmp_path, tmp_path, 1)


@pytest.mark.parametrize("options", [{"scale": (1, 5)}, {"threshold": 3}])
def test_reconcile_results_counts_failure_that_score_does_not_explain(tmp_path, options):
    def write_run(directory, **results):
        cases = [
            format_case(name, "<failure/>" * is_failure, [("score", score)])
            for name, (score, is_failure) in results.items()
        ]
        return write_suite(directory, *cases)

    history = read_runs(write_run(tmp_path, a=(4, False), b=(4, False), c=(5, True)), **options)
    harness, out = get_harness("pytest"), tmp_path / "out"
    harness.request(history.case_ids, history, tmp_path, out)
    write_run(out, a=(5, True), b=(3, True), c=(5, True))
    harness.reconcile_results(tmp_path, out, 1)
    expected = [0, 0.5, 1] if "scale" in options else [0, 1, 1]
    assert read_runs(out, **options).trials["score"].tolist() == expected


@pytest.mark.parametrize("has_classname", [True, False])
def test_results_separates_equal_titles_in_different_suites(tmp_path, has_classname):
    def read_run(name, failure_counts):
        suites = [
            f'<testsuite name="topic{topic}.test.ts">'
            + "".join(
                format_case(
                    f"answer {index}",
                    "<failure>no</failure>" * (index < failure_count),
                    classname="answers" if has_classname else f"answer {index}",
                )
                for index in range(100)
            )
            + "</testsuite>"
            for topic, failure_count in enumerate(failure_counts)
        ]
        return read_runs(write_file(tmp_path, f"<testsuites>{''.join(suites)}</testsuites>", name))

    main, push = read_run("main.xml", [10, 0, 0, 0, 0]), read_run("push.xml", [10] * 5)
    assert len(main.case_ids) == 500
    result = compare(main, push)
    assert (result.drop, result.decision) == (pytest.approx(0.08), "regression")


def test_results_reads_vitest():
    outcomes = get_outcomes(read_runs(FIXTURES / "junit" / "vitest.xml"))
    expected = {"is polite": "P", "same": "P", "same #2": "F", "throws": "F"}
    expected |= dict.fromkeys(["skipped", "todo", "outage"], "-")
    assert outcomes == {
        f"{file}.test.js::answers > {name}": code
        for file in "ab"
        for name, code in expected.items()
    }


def test_results_reads_jest_only_if_files_can_be_told_apart(tmp_path):
    path = FIXTURES / "junit" / "jest.xml"
    with pytest.raises(InputError, match="JEST_JUNIT_ADD_FILE_ATTRIBUTE"):
        read_runs(path)
    text = path.read_text().replace('name="answers" errors', 'name="other" errors', 1)
    outcomes = get_outcomes(read_runs(write_file(tmp_path, text, "jest.xml")))
    names = "is polite", "same", "same #2", "skipped", "throws", "outage"
    assert "".join(outcomes[f"other::answers {name}"] for name in names) == "PPF-F-"
    assert len(outcomes) == 14


def test_results_reads_go_subtests_and_repeats():
    outcomes = get_outcomes(read_runs(FIXTURES / "junit" / "gotestsum.xml"))
    assert {name.removeprefix("example.com/evals::"): code for name, code in outcomes.items()} == {
        "TestAnswers/correct": "FF",
        "TestAnswers/polite": "PP",
        "TestAnswers/skipped": "--",
        "TestBudget/short": "FF",
        "TestGreeting": "PP",
    }


def test_results_reads_directory_of_java_reports_as_one_run(tmp_path):
    bodies = {
        "Crash": '<error message="null" type="java.lang.NullPointerException"/>',
        "Outage": '<error message="429" type="com.openai.errors.RateLimitException"/>',
        "Flaky": '<flakyFailure type="java.lang.AssertionError"/>',
    }
    for night in ("night-1", "night-2"):
        for name, body in bodies.items():
            case = format_case("answers", body, classname=name)
            write_suite(tmp_path, case, suite=name, name=f"{night}/TEST-{name}.xml")
    runs = read_runs(tmp_path)
    assert len(runs.run_ids) == 2
    expected = {"Crash::answers": "FF", "Flaky::answers": "PP", "Outage::answers": "--"}
    assert get_outcomes(runs) == expected
