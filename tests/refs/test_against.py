"""--energy-against, with real git repositories and real processes."""

import os
import signal
import subprocess
import sys
import tempfile

import psutil
import pytest
from records import unwrapped
from repositories import AGAINST, REPORT, commit, git, install, package, snapshot, verdicts
from simulators import eventually

from pytest_energy.workers.scratch import Scratch
from pytest_energy.workers.side import Side

SIMPLE = "import shop\ndef test_it(energy): energy(spend, shop.JOULES)"


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


def test_every_kind_of_test_against_a_ref(project, scratch, monkeypatch):
    monkeypatch.setenv("FEWEST_PAIRS", "3")
    monkeypatch.setenv("BLAME", "1")
    monkeypatch.setenv("REACH", "1")
    common = """
        import shop

        def test_slower(energy): energy(spend, shop.JOULES)
        def test_same(energy): energy(spend, 1)
        def test_memory(energy): energy(lambda: spend(1) or hold(shop.MEGABYTES))
        def test_broken_before(energy): assert energy(lambda: spend(1) or shop.JOULES) > 1
        def test_ordinary(): shop.warm = True
        def test_after_another(energy): energy(spend, int(shop.warm))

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

    result.assert_outcomes(passed=6, failed=5)
    assert verdicts(project) == {
        ("slower", None): "regressed", ("same", None): "pass", ("memory", None): "regressed",
        ("body", None): "regressed", ("lenient", None): "pass", ("edited", None): "pass",
        ("several", "added"): "new", ("several", "block"): "improved", ("several", "call"): "pass",
        ("new", None): "pass", ("broken_before", None): "inconclusive",
        ("after_another", None): "inconclusive",
    }  # fmt: skip
    assert [r["id"] for r in project.results() if r["source_changed"]] == [
        "test_it.py::test_edited"
    ]
    result.stdout.fnmatch_lines(["*pair 1,*", "Energy grew from 1.00 J to 1.10 J*+10.0%*"])
    result.stdout.fnmatch_lines(["*does not run on main: assert 1 > 1*"])
    unwrapped(result).fnmatch_lines(["*main lacks it, so today's test ran on both*test_new*"])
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
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 2.00 J*"])


@pytest.mark.parametrize(("folder", "installed_joules"), [("shop", 1), ("acme/shop", 2)])
def test_a_plain_install_works_and_hides_no_edit(project, site, folder, installed_joules):
    project.write("pyproject.toml", "[project]\nname = 'shop'")
    project.write(f"src/{folder}/__init__.py", "JOULES = 1")
    project.tests(f"""
        import multiprocessing, subprocess, sys, {folder.replace("/", ".")} as shop

        def test_it(energy):
            energy(spend, shop.JOULES)
            if shop.__name__ == "shop" and hasattr(sys.modules["__main__"], "OwnCode"):
                code = f"import shop; assert shop.JOULES == {{shop.JOULES}}"
                subprocess.run([sys.executable, "-c", code], check=True)
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    pool.apply(exec, [code])
    """)
    commit(project)
    project.write(f"src/{folder}/__init__.py", "JOULES = 2")
    install(site, "shop", "1", {f"{folder}/__init__.py": f"JOULES = {installed_joules}"})
    result = project.run(AGAINST)
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 2.00 J*"])
    assert ("installed copy of" in result.stdout.str()) == (installed_joules == 1)


def test_code_that_was_imported_before_it_could_be_redirected_is_refused(project, site):
    package(project, 1)
    project.tests(SIMPLE)
    commit(project)
    (site / "sitecustomize.py").write_text(
        f"import sys; sys.path.append({str(project.path / 'src')!r}); import shop"
    )
    result = project.run(AGAINST)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*imported shop* from *not its own copy*"])


def test_benchmarks_that_the_ref_lacks_run_on_its_code(project):
    project.ini("pythonpath = . src")
    package(project, 1)
    project.write("src/shop/inline.py", "JOULES = 1")
    project.tests(SIMPLE, "tests/test_old.py")
    commit(project)
    package(project, 2)
    project.write("src/shop/added.py", "JOULES = 1")
    project.write(
        "src/shop/inline.py",
        "from load import spend\nJOULES = 2\ndef test_inline(energy): energy(spend, JOULES)",
    )
    project.write("tests/conftest.py", "import pytest\n@pytest.fixture\ndef times(): return 3")
    project.write("tests/helper.py", "def cost(shop): return shop.JOULES")
    project.write("tests/data/one.txt", "1")
    project.tests(
        """
        import pathlib, helper, shop

        def test_it(energy):
            energy(spend, 1)  # the ref's own version runs on the ref, and spends 1 too
            energy.benchmark(lambda: spend(shop.JOULES), name="added")

        def test_new(energy, times):
            one = int((pathlib.Path(__file__).parent / "data/one.txt").read_text())
            energy(spend, helper.cost(shop) * times * one)

        def test_of_new_code(energy):
            from shop.added import JOULES
            energy(spend, JOULES)
        """,
        "tests/test_old.py",
    )
    result = project.run(AGAINST, REPORT, "tests", "src/shop/inline.py")
    assert verdicts(project) == {
        ("it", None): "pass", ("it", "added"): "regressed", ("new", None): "regressed",
        ("of_new_code", None): "new", ("inline", None): "inconclusive",
    }  # fmt: skip
    result.stdout.fnmatch_lines(["Energy grew from 3.00 J to 6.00 J*"])
    result.stdout.fnmatch_lines(["*main lacks added*"])


def test_todays_tests_on_both_sides(project):
    package(project, 1, folder="shop")
    project.tests(SIMPLE.replace("shop.JOULES", "4 * shop.JOULES"))
    commit(project)
    package(project, 2, folder="shop")
    project.tests(SIMPLE.replace("shop.JOULES", "1 * shop.JOULES"))
    result = project.run(AGAINST, "--energy-tests=current")
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 2.00 J*"])
    project.run(AGAINST, "--energy-tests=mine").stderr.fnmatch_lines(["*neither current nor ref*"])


def test_a_benchmark_outside_the_repository(project, tmp_path):
    package(project, 1, folder="shop")
    commit(project)
    package(project, 2, folder="shop")
    project.tests(SIMPLE, tmp_path / "outside/test_it.py")
    path = os.path.relpath(tmp_path / "outside/test_it.py", project.path)
    result = project.run(AGAINST, f"--energy-source={project.powercap.source}", path)
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 2.00 J*"])


def test_only_whole_paths_are_moved(tmp_path):
    work, tree = tmp_path / "app", tmp_path / "ref/app"
    inner = f"tests{work}"  # as in tests/app, where the repository is /app
    for folder in (work / inner, work / ".venv/site-packages", tmp_path / "app2"):
        folder.mkdir(parents=True)
    expected = {
        inner: inner,
        f"{work}/{inner}::test[{work}]": f"{tree}/{inner}::test[{work}]",
        f"--ignore={work}/tests": f"--ignore={tree}/tests",
        f"pythonpath={work}": f"pythonpath={tree}",
        "../app2": f"{tmp_path}/app2",
        **{same: same for same in (f"{work}2", f"{work}/.venv/site-packages", "-k", "a" * 5000)},
    }
    assert {given: Side(work, tree).moved_argument(given, work) for given in expected} == expected
    assert Side(work, tree).moved_argument("app/tests", tmp_path) == f"{tree}/tests"


def test_one_figure_everywhere_and_the_failure_once(project, monkeypatch):
    monkeypatch.setenv("CI", "true")  # pytest then prints whole messages in its short summary
    project.tests("""
        import shop, sys
        def test_it(energy):
            in_worker = hasattr(sys.modules["__main__"], "OwnCode")
            result = energy.benchmark(lambda: spend(shop.JOULES if in_worker else 5) or "value")
            assert result.value == "value" and result.joules == pytest.approx(shop.JOULES)
    """)
    package(project, 1, folder="shop")
    commit(project)
    package(project, 237, folder="shop")
    result = project.run(AGAINST, REPORT, "--energy-report=out.md", "--junitxml=out.xml")
    failure = "Energy grew from 1.00 J to 237 J (237×)"
    assert result.stdout.str().count(f"\n{failure}") == 1
    assert result.stdout.str().count("First call's energy grew with it") == 1
    result.stdout.fnmatch_lines(["  test_it  1.00 J  237 J  237× *"])
    (found,) = project.results()
    assert found["joules"] == found["checks"]["joules"]["new"] == pytest.approx(237)
    assert found["first_call"]["joules"] == found["checks"]["first_call.joules"]["new"]
    assert "1.00 J to 237 J" in (project.path / "out.md").read_text(encoding="utf-8")
    assert 'message="Failed: Energy grew' in (project.path / "out.xml").read_text("utf-8")


def test_the_merge_base_leaves_out_what_main_did_since(project):
    project.tests(SIMPLE)
    package(project, 2, folder="shop")
    commit(project)
    git(project, "branch", "topic")
    package(project, 1, folder="shop")
    commit(project)
    git(project, "checkout", "-q", "topic")
    commit(project, {"notes.txt": ""})
    assert project.run("--energy-against=main...", "--energy-strict").ret == 0
    result = project.run(AGAINST)
    result.stdout.fnmatch_lines(["*main is no ancestor of HEAD*=main... compares*", "*regressed*"])


def test_collections_do_not_walk_pytests_own_objects(project):
    project.tests("""
        import gc
        def test_it(energy): energy(lambda: spend(1 + (len(gc.get_objects()) > 20_000)))
    """)
    commit(project)
    project.run(AGAINST, REPORT)
    assert project.results()[0]["joules"] == 1


def test_a_ref_that_is_broken_fails_its_tests_and_spares_the_others(project):
    tests = "import os\ndef test_a(energy): energy({})\ndef test_b(energy): energy(spend, 1)"
    project.tests(tests.format("os._exit, 3"))
    project.tests(SIMPLE, "test_2.py")
    commit(project)
    project.tests(tests.format("spend, 1"))
    package(project, 1, folder="shop")
    result = project.run(AGAINST, REPORT)
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*on main: *No module named*", "*on main: *exit code 3*"])


def test_noise_that_could_hide_gross_growth_fails(project, monkeypatch):
    monkeypatch.setenv("FEWEST_PAIRS", "2")
    project.tests("""
        import os
        def test_it(energy):
            with open(os.environ["COUNTER"] + str("ref" in __file__.split(os.sep)), "a") as file:
                file.write("x")
                swing = 2 if "ref" in __file__.split(os.sep) and file.tell() % 2 else 1
            energy(spend, swing)
    """)
    commit(project)
    monkeypatch.setenv("COUNTER", str(project.powercap.root / "count"))
    result = project.run(AGAINST, REPORT, "--energy-all", "--energy-time-budget=1ms")
    assert (result.ret, verdicts(project)) == (1, {("it", None): "inconclusive"})
    result.stdout.fnmatch_lines(["*too noisy*", "*--energy-time-budget*"])


def test_unknown_refs(project):
    project.run(AGAINST).stderr.fnmatch_lines(["*--energy-against: *not a git repository*"])
    commit(project)
    result = project.run("--energy-against=--help")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*no commit '--help'*"])


def start_a_run_that_hangs(project, scratch):
    """Gives pytest's process, and its descendants: a watchdog, two workers and one's child."""
    project.tests(f"""
        import subprocess
        def test_it(energy):
            subprocess.Popen(["sleep", "600"])
            open({str(scratch / "started")!r}, "w").close()
            sum(range(10**13))  # busy in C, where no thread or signal handler gets a turn
    """)
    commit(project)
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", "-p", "energy", AGAINST],
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)
        ],
    )
    assert eventually(lambda: (scratch / "started").exists())
    family = psutil.Process(process.pid).children(recursive=True)
    family.sort(key=lambda each: "watchdog.py" not in " ".join(each.cmdline()))
    assert len(family) == 4
    return process, family


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_no_signal_leaves_anything_behind(project, scratch, stop):
    process, family = start_a_run_that_hangs(project, scratch)
    process.send_signal(number := getattr(signal, stop))
    assert process.wait(60) == (2 if stop in ("SIGINT", "SIGTERM") else -number)
    assert eventually(lambda: all(map(has_ended, family)))
    assert not list(scratch.glob("pytest-energy*"))


def test_the_next_run_clears_what_is_abandoned_and_nothing_else(project, scratch, monkeypatch):
    process, family = start_a_run_that_hangs(project, scratch)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with Scratch():
        assert len(list(scratch.glob("pytest-energy*"))) == 2
    for each in (*family[:1], process, *family[1:]):  # the watchdog first
        each.kill()
    process.wait()
    assert len(list(scratch.glob("pytest-energy*"))) == 1
    with Scratch():
        pass
    assert not list(scratch.glob("pytest-energy*"))
