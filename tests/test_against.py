"""--energy-against, with real git repositories and real processes."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

AGAINST, REPORT = "--energy-against=main", "--energy-report=out.json"


def git(project, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=project.path, check=True, capture_output=True).stdout


def commit(project):
    project.write(".gitignore", "__pycache__\nout.json\nstd*\nrunpytest*\n_version.py\n")
    git(project, "init", "-q", "-b", "main")
    git(project, "add", "-A")
    git(project, "commit", "-qm", "state")


def package(project, joules, megabytes=0, folder="src/shop"):
    project.write(f"{folder}/__init__.py", "from . import _version\nfrom .core import *\n")
    project.write(f"{folder}/_version.py", "")
    project.write(f"{folder}/core.py", f"JOULES, MEGABYTES = {joules}, {megabytes}\n")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def verdicts(project):
    return {
        (r["id"].partition("::test_")[2], r["name"]): r["verdict"]
        for r in project.results()
        if r["gated"]
    }


SIMPLE = "import shop\ndef test_it(energy): energy(spend, shop.JOULES)"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


def test_every_kind_of_test_against_a_ref(project, scratch):
    common = """
        import shop

        def test_slower(energy): energy(spend, shop.JOULES)
        def test_same(energy): energy(spend, 1)
        def test_memory(energy): energy(lambda: spend(1) or hold(shop.MEGABYTES))
        def test_broken_before(energy): assert energy(lambda: spend(1) or shop.JOULES) > 1
        def test_ordinary(): pass

        @pytest.mark.energy
        def test_body(tmp_path):
            (tmp_path / "only once").mkdir()
            spend(shop.JOULES)

        @pytest.mark.energy(tolerance="50%")
        def test_lenient(energy): energy(spend, shop.JOULES)

        def test_several(energy):
            if shop.JOULES > 1:
                energy.benchmark(lambda: spend(1), name="added")
            with energy.measure("block"):
                spend(1 / shop.JOULES)
            energy.benchmark(lambda: spend(1), name="call")
    """
    project.ini("pythonpath = src")
    package(project, 1)
    project.tests(common + "\n        def test_edited(energy): energy(spend, 2)")
    project.write("requirements.txt", "numpy==1")
    commit(project)
    package(project, 1.1, megabytes=20)
    project.tests(common + "\n        def test_edited(energy): energy(spend, 2.0)")
    project.tests("def test_new(energy): energy(spend, 1)", "test_added.py")
    project.write("requirements.txt", "numpy==2")
    git(project, "add", "test_added.py")
    before = snapshot(project.path / ".git")

    result = project.run(AGAINST, REPORT, "test_it.py", "test_added.py::test_new")

    result.assert_outcomes(passed=7, failed=3)
    assert verdicts(project) == {
        ("slower", None): "regressed", ("same", None): "pass", ("memory", None): "regressed",
        ("body", None): "regressed", ("lenient", None): "pass", ("edited", None): "pass",
        ("several", "added"): "new", ("several", "block"): "improved", ("several", "call"): "pass",
        ("new", None): "new", ("broken_before", None): "new",
    }  # fmt: skip
    assert [r["id"] for r in project.results() if r["source_changed"]] == [
        "test_it.py::test_edited"
    ]
    result.stdout.fnmatch_lines(["*pair 1,*", "energy regressed: 1.00 J -> 1.10 J*+10.0%*"])
    result.stdout.fnmatch_lines(["*broken on main: assert 1 > 1*"])
    result.stdout.fnmatch_lines(["*dependency files differ from main (requirements.txt)*"])
    assert snapshot(project.path / ".git") == before
    assert not list(scratch.glob("pytest-energy*"))


def test_an_editable_install_by_import_hook_under_xdist(project, tmp_path, monkeypatch):
    package(project, 1)
    project.tests("""
        import subprocess, sys, shop

        def test_it(energy):
            energy(spend, shop.JOULES)
            if hasattr(sys.modules["__main__"], "OwnCode"):
                code = "import shop; print(shop.JOULES)"
                assert float(subprocess.check_output([sys.executable, "-c", code])) == shop.JOULES
    """)
    commit(project)
    package(project, 2)
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, importlib.util\n"
        "class Finder:\n"
        "    def find_spec(name, path=None, target=None):\n"
        "        if name == 'shop':\n"
        f"            file = {str(project.path / 'src/shop/__init__.py')!r}\n"
        "            return importlib.util.spec_from_file_location(name, file)\n"
        "sys.meta_path.append(Finder)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    result = project.run(AGAINST, "-n1", plugins=["xdist"])
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["energy regressed: 1.00 J -> 2.00 J*"])


def test_a_copy_installed_elsewhere_is_refused(project, tmp_path, monkeypatch):
    package(project, 1)
    package(project, 1, folder=tmp_path / "site-packages/shop")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=os.pathsep)
    project.tests(SIMPLE)
    commit(project)
    result = project.run(AGAINST)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*imported shop from *site-packages*pip install -e*"])


def test_a_ref_on_which_nothing_runs_is_not_green(project):
    project.tests(SIMPLE)
    commit(project)
    package(project, 1, folder="shop")
    result = project.run(AGAINST)
    assert result.ret == 1
    result.stdout.fnmatch_lines(["*nothing could be judged: broken on main: *No module named*"])


def test_a_crash_on_the_ref_spares_the_other_tests(project):
    tests = "import os\ndef test_a(energy): energy({})\ndef test_b(energy): energy(spend, 1)"
    project.tests(tests.format("os._exit, 3"))
    commit(project)
    project.tests(tests.format("spend, 1"))
    assert project.run(AGAINST, REPORT).ret == 0
    assert verdicts(project) == {("a", None): "new", ("b", None): "pass"}


def test_noise_between_processes_ends_inconclusive(project):
    project.tests("""
        import os
        def test_it(energy):
            with open(os.environ["COUNTER"] + str("ref" in __file__.split(os.sep)), "a") as file:
                file.write("x")
                swing = 2 if "ref" in __file__.split(os.sep) and file.tell() % 2 else 1
            energy(spend, swing)
    """)
    commit(project)
    project.pytester._monkeypatch.setenv("COUNTER", str(project.powercap.root / "count"))
    result = project.run(AGAINST, REPORT, "--energy-time-budget=1ms")
    assert (result.ret, verdicts(project)) == (0, {("it", None): "inconclusive"})
    result.stdout.fnmatch_lines(["*still open after 3 pairs*"])


def test_unknown_refs(project, tmp_path, monkeypatch):
    project.run(AGAINST).stderr.fnmatch_lines(["*not a git repository*"])
    commit(project)
    result = project.run("--energy-against=--help")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*no commit '--help'*fetch*"])
    git(project, "commit", "--allow-empty", "-qm", "more")
    git(project, "clone", "-q", "--depth=1", project.path.as_uri(), tmp_path / "clone")
    monkeypatch.chdir(tmp_path / "clone")
    project.run("--energy-against=HEAD~1").stderr.fnmatch_lines(["*shallow*fetch-depth: 0*"])


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_nothing_behind(project, scratch, stop):
    project.tests(f"""
        import subprocess
        def test_it(energy):
            child = subprocess.Popen(["sleep", "60"])
            open({str(scratch / "started")!r}, "w").close()
            child.wait()
    """)
    commit(project)
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", "-p", "energy", AGAINST],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    deadline = time.monotonic() + 60
    while not (scratch / "started").exists():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)
    family = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(stop)
    assert process.wait(30) == pytest.ExitCode.INTERRUPTED
    assert len(family) == 3
    assert all(p.status() == psutil.STATUS_ZOMBIE for p in psutil.wait_procs(family, 2)[1])
    assert not list(scratch.glob("pytest-energy*"))
