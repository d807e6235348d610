"""Nothing that a test patches, fakes or closes changes a figure, a verdict or an outcome."""

import json
import signal
import subprocess
import sys
import time
from xml.etree import ElementTree

import pytest
from repositories import AGAINST, commit
from simulators import eventually

REPORT, SAVE, GATE = (
    "--energy-report=out.json",
    "--energy-save=base.json",
    "--energy-baseline=base.json",
)
ESTIMATE = "--energy-source=estimate:10"

CHILD = """
    import subprocess, sys
    from simulators import burn

    def child(seconds):
        code = f"import time\\nwhile time.process_time() < {seconds}: pass"
        subprocess.run([sys.executable, "-c", code], check=True)
"""
FAKE_TIME = {
    "freezegun": "__import__('freezegun').freeze_time('2099-01-01')",
    "time-machine": "__import__('time_machine').travel(4e9, tick=False)",
    "mock": "mock.patch.multiple('time', perf_counter=lambda: 4e9, time=lambda: 4e9, "
    "process_time=mock.Mock(side_effect=[1, 2]), thread_time=mock.Mock(), monotonic=lambda: 4e9)",
}


@pytest.mark.parametrize("fake", FAKE_TIME)
def test_a_fake_clock_changes_no_figure_then_or_later(project, fake):
    project.tests(
        CHILD
        + f"""
    from time import sleep
    from unittest import mock
    from pytest_energy import measure
    from pytest_energy.runtime import system

    @pytest.fixture
    def frozen():
        with {FAKE_TIME[fake]}:
            yield

    def work():
        end = system.time.thread_time() + 0.02
        while system.time.thread_time() < end: pass

    def test_ordinary(frozen): pass
    def test_benchmark(frozen, energy): energy(work)
    def test_later(energy):
        with energy.measure():
            child(0.2)
    """
    )
    began = time.time()
    project.run(ESTIMATE, REPORT).assert_outcomes(passed=3)
    benchmark, later, ordinary = project.results()
    assert benchmark["joules"] == pytest.approx(0.2, rel=0.1)
    assert later["joules"] > 1.7  # a child's CPU time comes in ticks of 10 ms
    for result in (benchmark, later, ordinary):
        assert result["windows"][0][0][:4] in {str(time.gmtime(t).tm_year) for t in (began, None)}


def test_mocked_clocks_are_left_to_the_test(project):
    project.tests("""
        import time
        from unittest import mock

        @pytest.fixture
        def two_values():
            with mock.patch("time.perf_counter", side_effect=[1, 3]):
                with mock.patch("time.process_time"):
                    yield

        def test_ordinary(two_values):
            assert -time.perf_counter() + time.perf_counter() == 2

        @pytest.mark.energy
        def test_gated(two_values):
            assert -time.perf_counter() + time.perf_counter() == 2
            time.process_time.assert_not_called()
    """)
    project.run(ESTIMATE, REPORT).assert_outcomes(passed=2)
    assert all(result["joules"] > 0 for result in project.results())


GREEN = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}


@pytest.mark.parametrize("library", GREEN)
def test_green_threads_hide_no_cpu_time(library):
    code = f"""{GREEN[library]}
import time
from pytest_energy import measure
with measure(sources="estimate:10") as m:
    for _ in range(4):
        end = time.process_time() + 0.08
        while time.process_time() < end: pass
        time.sleep(0.07)
print(m.joules)"""
    assert float(subprocess.check_output([sys.executable, "-c", code])) == pytest.approx(
        3.2, rel=0.1
    )


FAKES = {
    "gevent": ("gevent", "", []),
    "eventlet": ("eventlet", "", []),
    "pyfakefs": (None, "fs", ["fakefs"]),
    "mocks": (None, "mocks", []),
}


@pytest.mark.parametrize(
    ("fake", "option"),
    [("gevent", AGAINST), ("eventlet", GATE), ("pyfakefs", AGAINST), ("mocks", GATE)],
)
def test_the_gates_work_among_fakes(project, fake, option):
    green, fixture, plugins = FAKES[fake]
    project.write(
        "conftest.py",
        f"""
        {GREEN.get(green, "")}
        import contextlib, pytest
        from unittest import mock

        @pytest.fixture
        def mocks():
            names = (
                "subprocess.Popen builtins.open os.open os.getpid json.dumps tempfile.mkdtemp "
                "threading.Thread socket.socket pathlib.Path.open time.sleep pickle.dumps "
                "math.sqrt math.fsum random.Random gc.collect"
            )
            with contextlib.ExitStack() as stack:
                made = [stack.enter_context(mock.patch(name)) for name in names.split()]
                yield
                assert not any(each.called for each in made)
        """,
    )
    tests = "def test_it(energy, FIXTURE): energy(spend, JOULES)".replace("FIXTURE", fixture)
    project.tests(tests.replace("JOULES", "1"))
    if option == GATE:
        project.run(SAVE, plugins=plugins).assert_outcomes(passed=1)
    commit(project)
    project.tests(tests.replace("JOULES", "2.0"))
    result = project.run(option, plugins=plugins)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 2.00 J*"])


def test_fake_files_and_frameworks_fail_no_test(project):
    project.tests(
        CHILD
        + """
    import os, threading, types
    from unittest import mock
    from pytest_energy import measure

    @pytest.fixture
    def sleeper():
        with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
            yield
            process.kill()

    def test_files(sleeper, fs):
        with measure(sources="estimate") as m:
            hold(30)
        assert m.peak_memory > 25e6 and not os.path.exists("/proc")

    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    @pytest.fixture(params=[None, types.SimpleNamespace(get_default_memory_pool=no_driver), "mock"])
    def framework(request, monkeypatch):
        fake = mock.MagicMock() if request.param == "mock" else request.param
        for name in ("cupy", "torch", "jax", "numpy"):
            monkeypatch.setitem(sys.modules, name, fake)
        yield
        assert not getattr(fake, "mock_calls", None)

    def test_ordinary(framework): pass
    def test_gated(framework, energy): energy(burn, 0.001)

    def test_no_thread_of_ours_shows():
        assert threading.active_count() == 1
    """
    )
    project.run(ESTIMATE, REPORT, plugins=["fakefs"]).assert_outcomes(passed=8)
    assert not {"failed", "not-awaited"} & {
        c for r in project.results() for c in r["warning_codes"]
    }


@pytest.mark.parametrize(
    ("start", "is_on", "option"),
    [
        ("tracemalloc.start()", "tracemalloc.is_tracing()", AGAINST),
        ("sys.setprofile(max)", "sys.getprofile()", GATE),
    ],
)
def test_a_tracer_that_is_left_on_changes_no_later_verdict(project, start, is_on, option):
    tests = f"""
        import sys, tracemalloc
        max = lambda *event: None

        def test_a(energy):
            energy(spend, 1)
            START

        def test_same(energy): energy(lambda: spend(7 if {is_on} else 1))
        def test_slower(energy): energy(spend, JOULES)
        def test_still_on(): assert {is_on} or JOULES == 1
    """
    project.tests(tests.replace("START", "").replace("JOULES", "1"))
    if option == GATE:
        project.run(SAVE).assert_outcomes(passed=4)
    commit(project)
    project.tests(tests.replace("START", start).replace("JOULES", "10"))
    # Without an old side, nothing is measured before the run.
    for options, verdicts in (([option], ["pass", "pass", "regressed"]), ([], [None] * 3)):
        project.run(*options, REPORT)
        gated = [result for result in project.results() if result["gated"]]
        assert [result["verdict"] for result in gated] == verdicts
        assert [round(result["joules"], 6) for result in gated] == [1, 1, 10]
        assert project.results()[-1]["outcome"] == "passed"


def test_closing_the_sources_disarms_no_gate(project):
    project.tests("""
        from pytest_energy import close_sources

        def test_closes(): close_sources()

        @pytest.mark.energy(max_joules=1)
        def test_gated(energy): energy(lambda: close_sources() or spend(2))
    """)
    result = project.run("--energy")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["Energy of 2.00 J is over its budget*"])


def test_another_thing_named_energy_gates_nothing(project):
    project.tests("""
        @pytest.mark.parametrize("energy", [13.6])
        def test_parameter(energy): assert energy == 13.6

        class TestPhysics:
            @pytest.fixture
            def energy(self): return 13.6
            def test_fixture(self, energy): assert energy == 13.6

        class TestWrapped:
            @pytest.fixture
            def energy(self, energy): return energy
            def test_ours(self, energy): energy(spend, 1)
    """)
    project.run(SAVE).assert_outcomes(passed=3)
    assert [r["id"] for r in project.results("base.json")] == ["test_it.py::TestWrapped::test_ours"]


def test_hypothesis_gives_one_result_for_all_examples(project):
    project.tests("""
        from hypothesis import HealthCheck, given, settings, strategies as st

        @pytest.mark.energy(min_time=60)  # a benchmark of each example would miss its deadline
        @settings(suppress_health_check=list(HealthCheck), deadline=30_000, database=None)
        @given(st.sampled_from([1, 2, 3]))
        def test_it(energy, joules):
            assert energy(lambda: spend(joules) or joules) == joules
            with energy.measure("block"):
                spend(2 * joules)
    """)
    project.run(REPORT, plugins=["hypothesispytest"]).assert_outcomes(passed=1)
    assert [(r["name"], r["joules"]) for r in project.results()] == [(None, 2), ("block", 4)]
    assert "examples" in project.results()[0]["warning_codes"]


def test_a_function_that_cannot_be_called_twice_still_passes(project):
    project.tests("""
        def test_once(energy):
            assert energy(next, (spend(3) or 7 for _ in range(1))) == 7

        def test_broken(energy):
            energy(next, iter([]))
    """)
    project.run(REPORT).assert_outcomes(passed=1, failed=1)
    (result,) = project.results()
    assert result["joules"] == 3 and "called-once" in result["warning_codes"]


def test_results_survive_sigterm_and_children_still_die_of_it(project):
    project.tests("""
        import multiprocessing, time

        def test_a(energy):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
            child.start()
            child.terminate()
            child.join()
            assert child.exitcode == -15
            energy(spend, 1)

        def test_b():
            open("waiting", "w").close()
            time.sleep(600)
    """)
    process = subprocess.Popen([sys.executable, "-m", "pytest", "-p", "energy", SAVE])
    assert eventually((project.path / "waiting").exists)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == pytest.ExitCode.INTERRUPTED
    assert [result["joules"] for result in project.results("base.json")] == [1]


def test_results_survive_a_lone_surrogate_and_a_lost_journal(project):
    project.tests("""
        import os

        def test_a(energy):
            os.mkdir("journal")
            energy.benchmark(lambda: spend(1), name="\\udc80")

        @pytest.mark.energy(max_joules=1)
        def test_b(energy): energy.benchmark(lambda: spend(2), name="\\udc80")
    """)
    result = project.run(SAVE, "--junitxml=junit.xml", "--energy-resume=journal")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*the journal was given up*"])
    assert json.loads((project.path / "base.json").read_text())["results"][0]["name"] == "\udc80"
    assert ElementTree.parse(project.path / "junit.xml").find(".//failure") is not None
