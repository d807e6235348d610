"""Living with xdist, async tests, unittest, reruns, subtests, coverage and interrupts."""

import itertools
import json
import os
import socket
import subprocess
import sys
from xml.etree import ElementTree

import pytest

REPORT = "--energy-report=out.json"


def joules(project):
    return {r["id"].rpartition("::test_")[2]: r["joules"] for r in project.results()}


def test_xdist_gates_and_gives_a_measured_test_the_machine(project):
    tests = """
        import time

        @pytest.fixture(autouse=True)
        def log(request):
            start = time.monotonic()
            yield
            with open("log", "a") as file:
                print(request.node.name, start, time.monotonic(), file=file)

        @pytest.mark.parametrize("i", range(12))
        def test_ordinary(i): time.sleep(0.1)

        @pytest.mark.parametrize("i", range(4))
        def test_measured(energy, i): energy(spend, {} if i == 2 else 1)

        @pytest.mark.parametrize("i", range(12))
        def test_ordinary_too(i): time.sleep(0.02)
    """
    project.tests(tests.format(1))
    project.run("--energy-save=base.json", "-k", "measured")
    project.tests(tests.format(2.0))
    (project.path / "log").unlink()
    result = project.run("-n2", "--energy-baseline=base.json", REPORT, plugins=["xdist"])
    result.assert_outcomes(passed=27, failed=1)
    result.stdout.fnmatch_lines(["Energy grew*", "*from 2 processes*"])
    assert joules(project)["measured[2]"] == pytest.approx(2)
    rows = [line.split() for line in (project.path / "log").read_text().splitlines()]
    overlaps = [
        a[0] + b[0]
        for a, b in itertools.combinations(rows, 2)
        if a[0] != b[0] and float(a[1]) < float(b[2]) and float(b[1]) < float(a[2])
    ]
    assert overlaps and not any("measured" in pair for pair in overlaps)


@pytest.mark.parametrize("options", [[], ["--energy"]])
def test_xdist_without_benchmarks_is_silent(project, options):
    project.tests("def test_it(): pass")
    result = project.run("-n2", "-W", "error", *options, plugins=["xdist"])
    result.assert_outcomes(passed=1, warnings=0)
    assert (result.ret, result.stderr.lines) == (0, [])


def test_a_remote_worker_has_its_own_machine_key(project):
    project.tests("def test_it(energy): energy(spend, 1)")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = (
            "import socket, execnet.gateway_base as base, execnet.script.socketserver as server\n"
            "server.execmodel = base.get_execmodel('thread')\n"
            f"server.startserver(socket.socket(fileno={listener.fileno()}), loop=False)"
        )
        remote = subprocess.Popen(
            [sys.executable, "-c", code],
            pass_fds=[listener.fileno()],
            env={**os.environ, "OMP_NUM_THREADS": "77"},
        )
        spec = f"socket=127.0.0.1:{listener.getsockname()[1]}//chdir={project.path}"
        try:
            result = project.run(
                "--dist=each", "--tx=popen", f"--tx={spec}", "--energy-save=base.json",
                plugins=["xdist"],
            )  # fmt: skip
        finally:
            remote.kill()
            remote.wait()
    result.assert_outcomes(passed=2)
    saved = json.loads((project.path / "base.json").read_text())
    threads = {saved["machines"][record["machine"]]["threads"] for record in saved["results"]}
    assert len(threads) == 2 and 77 in threads


@pytest.mark.parametrize(("mark", "plugin"), [("asyncio", "asyncio"), ("anyio", "anyio")])
def test_async_tests(project, mark, plugin):
    project.tests(f"""
        import asyncio

        @pytest.fixture
        def anyio_backend(): return "asyncio"

        async def work():
            await asyncio.sleep(0.05)
            spend(1)
            return 7

        def test_plain(energy):
            assert energy(work) == 7

        @pytest.mark.{mark}
        async def test_awaited(energy):
            assert await energy(work) == 7

        @pytest.mark.{mark}
        @pytest.mark.energy(rounds=2)
        async def test_body():
            await work()

        @pytest.mark.{mark}
        @pytest.mark.energy
        async def test_failing():
            assert await work() == 8

        @pytest.mark.{mark}
        async def test_forgotten(energy):
            energy(work)
    """)
    result = project.run(REPORT, plugins=[plugin])
    result.assert_outcomes(passed=3, failed=2)
    result.stdout.fnmatch_lines(["*assert 7 == 8", "*await energy*"])
    assert joules(project) == pytest.approx({"plain": 1, "awaited": 1, "body": 1})
    assert all(record["seconds"] > 0.049 for record in project.results())
    project.run("-k", "not forgotten", plugins=[plugin]).assert_outcomes(passed=3, failed=1)


def test_unittest(project):
    project.tests("""
        import unittest

        class Cases(unittest.TestCase):
            @pytest.mark.energy(max_memory="1 MB")
            def test_hungry(self): hold(50)

            @pytest.mark.energy(rounds=3)
            def test_fine(self): spend(2)

            @pytest.mark.energy
            def test_wrong(self): self.fail("wrong")
    """)
    result = project.run("--energy-save=base.json")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*over its budget of * (max_memory)*"])
    assert [(r["id"][-4:], r["joules"]) for r in project.results("base.json")] == [("fine", 2)]


def test_reruns_and_subtests_give_one_result(project):
    project.tests("""
        tries = iter([5, 1])

        @pytest.mark.flaky(reruns=1)
        @pytest.mark.energy(max_joules=2)
        def test_rerun(energy): energy(spend, next(tries))

        @pytest.mark.energy
        def test_subtests(subtests):
            for i in range(3):
                with subtests.test(i=i):
                    spend(1)

        @pytest.mark.energy
        def test_failed_subtest(subtests):
            with subtests.test():
                spend(1)
                assert False
    """)
    project.run(REPORT, "--junitxml=junit.xml", plugins=["rerunfailures"])
    assert [(r["joules"], r["outcome"]) for r in project.results()] == [
        (1, "failed"), (1, "passed"), (3, "passed"),
    ]  # fmt: skip
    case = ElementTree.parse(project.path / "junit.xml").findall(".//*[@name='test_rerun']")[-1]
    properties = {p.get("name"): p.get("value") for p in case.iter("property")}
    assert (float(properties["energy.joules"]), properties["energy.verdict"]) == (1, "pass")


def test_a_run_with_coverage_is_judged_on_figures_without_it(project):
    project.tests(
        "import sys\ndef test_it(energy): energy(lambda: spend(1 + bool(sys.gettrace())))"
    )
    project.run("--energy-save=base.json")
    project.run("--energy-baseline=base.json", "--cov=.", REPORT, plugins=["pytest_cov"])
    assert [(r["verdict"], r["warning_codes"].count("traced")) for r in project.results()] == [
        ("pass", 0)
    ]
    project.run("--cov=.", REPORT, plugins=["pytest_cov"])
    assert "traced" in project.results()[0]["warning_codes"]


@pytest.mark.parametrize("stop", ["assert False", "raise KeyboardInterrupt"])
def test_what_was_measured_is_written_when_a_run_stops(project, stop):
    project.tests(f"""
        def test_a(energy): energy(spend, 1)

        @pytest.mark.energy
        def test_b(): {stop}

        def test_c(energy): energy(spend, 1)
    """)
    assert project.run("-x", REPORT, "--energy-save=base.json").ret != 0
    assert list(joules(project)) == ["a"]
    assert len(project.results("base.json")) == 1
