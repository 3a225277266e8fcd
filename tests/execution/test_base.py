import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import projects
import pytest
from projects import CASE_IDS, commit_changes, count_worktrees, pop_calls, run_git

import evalplan as ep
from evalplan.execution import events
from evalplan.execution.base_trials import BaseTrialStore, StoredTrial
from evalplan.execution.seed import derive_seed
from evalplan.execution.worktree import check_out, resolve_base

pytestmark = pytest.mark.slow

REFUSAL = "would run the candidate's code"


@pytest.fixture
def run_gate(cli, monkeypatch):
    """Return a function that gates a push which breaks every case, against a history of one run."""
    projects.create_project(monkeypatch, "script")
    assert cli("run").status == 0
    pop_calls("push")
    return lambda *options: cli("gate", "--base=main", "--seed=1", "--json", *options)


@pytest.fixture
def python():
    """The interpreter of a virtual environment inside the checkout."""
    venv.create(".venv", symlinks=True)
    return ".venv/bin/python"


def get_site_directory():
    return Path(sysconfig.get_path("purelib", vars={"base": Path(".venv").resolve()}))


def commit_harmful_push(*, directory=None):
    """Break every case on a branch, after moving main's system to `directory`."""
    if directory:
        Path(directory).mkdir()
        run_git("mv", "app.py", "broken.json", directory)
        commit_changes()
    Path(directory or "", "broken.json").write_text(json.dumps(CASE_IDS))
    commit_changes(branch="push")


def format_python(code):
    return shlex.join([sys.executable, "-S", "-c", code])


def test_resolve_base_returns_merge_base(run_gate):
    fork = run_git("rev-parse", "HEAD")
    run_git("branch", "push")
    commit_changes()
    run_git("switch", "push")
    commit_changes(broken=["q1"])
    assert resolve_base("main", Path.cwd()).commit == fork


@pytest.mark.parametrize("reference", ["origin/main", "--all", "unrelated"])
def test_resolve_base_refuses_unusable_reference(run_gate, reference):
    run_git("branch", "unrelated", run_git("commit-tree", "-m", "Other", "HEAD^{tree}"))
    with pytest.raises(ep.InputError, match="fetch-depth"):
        resolve_base(reference, Path.cwd())


def test_check_out_removes_worktree_of_killed_gate(run_gate, tmp_path_factory):
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as finished:
        abandoned = tmp_path_factory.mktemp("tmp") / f"evalplan-base-{finished.pid}-x/project"
    run_git("worktree", "add", "--detach", str(abandoned))
    with check_out(resolve_base("main", Path.cwd())) as worktree:
        assert (worktree / "app.py").is_file()
    assert (count_worktrees(), abandoned.exists(), worktree.exists()) == (1, False, False)


def test_gate_checks_base_out_only_after_alarm(run_gate):
    commit_changes(branch="push")
    finished = run_gate("--base-setup=false")
    assert (finished.status, finished.json["base_trial_count"]) == (0, 0)
    assert run_git("rev-parse", "main")[:7] in finished.err


def test_gate_ignores_base_that_is_the_candidate(run_gate):
    commit_changes(broken=CASE_IDS)
    assert run_gate().status == 1
    shutil.rmtree("history")
    finished = run_gate()
    assert (finished.status, "evalplan run" in finished.err) == (2, True)


def test_gate_tests_uncommitted_edits_against_head(run_gate):
    Path("broken.json").write_text(json.dumps(CASE_IDS))
    finished = run_gate()
    assert finished.status == 1
    assert finished.json["base_trial_count"] > 0


def test_gate_reuses_base_trials_only_in_same_environment(run_gate, monkeypatch):
    commit_harmful_push()
    monkeypatch.setenv("API_KEY", "first-secret")

    def count_base_calls(*options):
        assert run_gate(*options).status == 1
        return len(pop_calls("base"))

    call_count = count_base_calls()
    assert call_count > 0
    monkeypatch.setenv("GITHUB_SHA", commit_changes())
    assert count_base_calls() == 0
    assert count_base_calls("--fresh") == call_count
    monkeypatch.setenv("API_KEY", "second-secret")
    assert count_base_calls() == call_count
    assert not any("-secret" in path.read_text() for path in Path(".evalplan/base").iterdir())


def test_take_trial_gives_each_fresh_trial_once(monkeypatch):
    path, trials = Path("trials.json"), [ep.Trial(True), ep.Trial(False), ep.Trial(1.0)]
    stored = [("a", StoredTrial(trial=each, created_at=100 * n)) for n, each in enumerate(trials)]
    first = BaseTrialStore(path, 250)
    first.save_trials(stored, 3)
    assert first.take_trial("a") is None
    monkeypatch.setattr("time.time", lambda: 300)
    second = BaseTrialStore(path, 250)
    assert repr([second.take_trial("a").trial for _ in range(2)]) == repr(trials[1:])
    assert second.take_trial("a") is None


def test_gate_removes_worktree_after_interruption(run_gate):
    commit_harmful_push()

    def interrupt(event):
        if isinstance(event, events.WaveStarted) and event.is_base:
            assert count_worktrees() == 2
            raise KeyboardInterrupt

    config = ep.load_config()
    with pytest.raises(KeyboardInterrupt):
        ep.gate_command(config.harness.command, config=config, base="main", on_event=interrupt)
    assert count_worktrees() == 1


def test_gate_reports_failed_setup(run_gate):
    commit_harmful_push()
    finished = run_gate("--base-setup", format_python("raise SystemExit('no network')"))
    assert (finished.status, count_worktrees()) == (2, 1)
    assert "--base-setup" in finished.err
    assert "no network" in finished.err


def test_gate_runs_base_command_after_setup(run_gate):
    commit_harmful_push()
    setup = format_python("import shutil; shutil.copy('run.py', 'built.py')")
    command = shlex.join([sys.executable, "built.py"])
    finished = run_gate("--base-setup", setup, "--base-command", command)
    assert finished.status == 1, finished.err
    assert not Path("built.py").exists()


def test_gate_shares_environment_and_dotenv_in_checkout(run_gate, python, monkeypatch):
    Path(".env").write_text("KEY=1")
    (get_site_directory() / "library.py").write_text("open('.env').close()")
    Path("app.py").write_text("import library\n" + projects.APP)
    commit_changes()
    commit_harmful_push()
    monkeypatch.setenv("VIRTUAL_ENV", str(Path(".venv").resolve()))
    monkeypatch.setenv("PATH", f"{Path(python).parent.resolve()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(Path.cwd()))
    finished = run_gate("--", python, "run.py")
    assert finished.status == 1, finished.err


def test_gate_refuses_absolute_path_before_any_trial(run_gate, monkeypatch):
    commit_harmful_push(directory="src")
    monkeypatch.setenv("PYTHONPATH", "src")
    by_argument = run_gate("--", sys.executable, Path("run.py").resolve())
    monkeypatch.setenv("PYTHONPATH", f"/nowhere{os.pathsep}{Path('src').resolve()}")
    by_variable = run_gate()
    for finished in (by_argument, by_variable):
        assert (finished.status, REFUSAL in finished.err) == (2, True)
    assert "PYTHONPATH" in by_variable.err
    assert not pop_calls("push")
    monkeypatch.setenv("PYTHONPATH", "src")
    assert run_gate().status == 1


def install_editable():
    (get_site_directory() / "_app.pth").write_text(f"{Path('src').resolve()}\n")


def install_copy():
    metadata = get_site_directory() / "app-1.dist-info"
    shutil.copytree("src", metadata.parent, dirs_exist_ok=True)
    metadata.mkdir()
    origin = {"url": Path.cwd().as_uri(), "dir_info": {}}
    (metadata / "direct_url.json").write_text(json.dumps(origin))
    (metadata / "RECORD").write_text("app.py,,\nbroken.json,,\n")


@pytest.mark.parametrize("install", [install_editable, install_copy])
def test_gate_refuses_install_of_checkout(run_gate, python, install):
    commit_harmful_push(directory="src")
    install()
    finished = run_gate("--", python, "run.py")
    assert (finished.status, "--base-setup" in finished.err, pop_calls("push")) == (2, True, [])

    ineffective = run_gate("--base-setup=true", "--", python, "run.py")
    assert (ineffective.status, REFUSAL in ineffective.err) == (2, True)
    assert not list(Path(".evalplan/base").iterdir())

    setup = (
        "import os, glob, venv; venv.create('.venv', symlinks=True); "
        "(site,) = glob.glob('.venv/lib/*/site-packages'); "
        "open(site + '/a.pth', 'w').write(os.getcwd() + '/src')"
    )
    finished = run_gate("--base-setup", format_python(setup), "--", python, "run.py")
    assert finished.status == 1, finished.err


def test_gate_accepts_install_that_base_shadows(cli, monkeypatch, python):
    projects.create_project(monkeypatch, "pytest")
    commit_harmful_push()
    site_directory = Path(pytest.__file__).parents[1]
    (get_site_directory() / "_app.pth").write_text(f"{site_directory}\n{Path.cwd()}\n")
    finished = cli("gate", "--base=main", "--", python, "-m", "pytest")
    assert finished.status == 1, finished.err


def test_gate_refuses_setup_that_replaces_candidate(run_gate, python):
    commit_harmful_push()
    path = f"os.environ['EVALPLAN_CHECKOUT'] + '/{get_site_directory().relative_to(Path.cwd())}'"
    setup = format_python(f"import os; open({path} + '/a.pth', 'w').write(os.getcwd())")
    finished = run_gate("--base-setup", setup, "--", python, "run.py")
    assert (finished.status, "candidate's environment" in finished.err) == (2, True)


def test_gate_refuses_base_that_reads_checkout(run_gate):
    source = projects.APP.replace("__file__", repr(str(Path("app.py").resolve())))
    Path("app.py").write_text(source)
    commit_changes()
    commit_harmful_push()
    finished = run_gate()
    assert (finished.status, "broken.json" in finished.err) == (2, True)


def test_gate_refuses_shared_packages_after_dependency_change(run_gate):
    Path("requirements.txt").write_text("sdk==1")
    commit_changes()
    Path("requirements.txt").write_text("sdk==2")
    commit_harmful_push()
    finished = run_gate()
    assert (finished.status, "requirements.txt" in finished.err) == (2, True)
    assert run_gate("--base-setup=true").status == 1


def test_gate_refuses_node_workspace_link(run_gate):
    Path(".git/info/exclude").write_text("node_modules\n")
    commit_harmful_push()
    Path("node_modules/@team").mkdir(parents=True)
    Path("node_modules/@team/app").symlink_to(Path.cwd())
    finished = run_gate()
    assert (finished.status, REFUSAL in finished.err) == (2, True)


def test_derive_seed_covers_only_uncommitted_edits(run_gate):
    commit = run_git("rev-parse", "HEAD")
    for name in (".env", "gate.md"):
        Path(name).touch()
    assert derive_seed(output_paths=[Path("gate.md")]) == commit
    seeds = {commit}
    for name, text in [("app.py", "one"), ("app.py", "two"), ("new.py", "")]:
        Path(name).write_text(text)
        seeds |= {derive_seed(), derive_seed()}
    assert len(seeds) == 4


def test_gate_refuses_base_that_lacks_known_cases(run_gate):
    cases = list(map(projects.make_case, CASE_IDS))
    commit_changes(cases=cases[:10])
    commit_changes(branch="push", cases=cases, broken=CASE_IDS[10:])
    finished = run_gate()
    assert (finished.status, "lacks 30 cases" in finished.err) == (2, True)


def test_gate_accepts_must_pass_case_that_push_adds_on_first_day(run_gate):
    shutil.rmtree("history")
    cases = list(map(projects.make_case, [*CASE_IDS, "new"]))
    commit_changes(branch="push", cases=cases, broken=["q1"])
    finished = run_gate("--must-pass=case_id=new", "--must-pass=category=safety")
    assert (finished.status, finished.json["broke"]) == (1, ["q1"])
