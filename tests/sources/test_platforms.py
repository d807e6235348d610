"""What differs on Windows and macOS. `make test-windows` runs these on Windows' Python too."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from simulators import burn, codes, eventually

from pytest_energy import benchmark, compare, measure
from pytest_energy.cli import main
from pytest_energy.runtime import system
from pytest_energy.sources import cpu_time, processes, ticks
from pytest_energy.sources.pool import SourcePool
from pytest_energy.workers.scratch import Scratch

TICK = 1 / 64
BURN = "import time\nwhile time.process_time() < 0.5: sum(range(9999))"


@pytest.fixture
def ticking(clock, monkeypatch):
    """Sensors on a CPU that is always busy, and whose clock moves in Windows' ticks."""

    def perf_counter():
        clock.time += 2e-5
        return clock.time

    monkeypatch.setattr(system.time, "perf_counter", perf_counter)
    monkeypatch.setattr(system.time, "process_time", lambda: clock.time // TICK * TICK)
    monkeypatch.setattr(clock, "charge", lambda since: since)
    monkeypatch.setattr(cpu_time, "own_job", lambda: None)
    monkeypatch.setattr(cpu_time, "descendants", list)
    for module in ("sensors", "estimate"):
        monkeypatch.setattr(f"pytest_energy.sources.{module}.tick_seconds", ticks.tick_seconds)
    ticks.tick_seconds.cache_clear()
    yield SourcePool(clock).sensors("estimate:4")
    ticks.tick_seconds.cache_clear()


@pytest.mark.parametrize("options", [{}, {"min_time": 0.01}, {"setup": lambda: None}])
def test_a_short_call_on_a_clock_that_ticks(ticking, clock, options):
    assert ticks.tick_seconds() == TICK
    result = benchmark(lambda: clock.sleep(0.0005), sources=ticking, memory=False, **options)
    assert result.joules == pytest.approx(0.002, rel=0.1)
    assert result.first_call.joules == pytest.approx(0.002, abs=0.001)


def test_a_tenth_more_shows_on_a_clock_that_ticks(ticking, clock):
    candidates = {"old": lambda: clock.sleep(0.0005), "new": lambda: clock.sleep(0.00055)}
    ratio = compare(candidates, sources=ticking, memory=False).ratio("new")
    assert 1.08 < ratio.low < ratio.high < 1.12


def test_a_job_counts_children_that_have_ended(clock, monkeypatch):
    job = SimpleNamespace(own=3.0, children=0.0, started=1, living=1)
    job.account = lambda: SimpleNamespace(cpu_seconds=job.own + job.children, **vars(job))
    monkeypatch.setattr(cpu_time, "own_job", lambda: job)
    monkeypatch.setattr(system.time, "process_time", lambda: job.own)
    cpu = cpu_time.CpuTime(clock)
    before = cpu.seconds()
    job.own, job.children, job.started = 3.25, 0.5, 2
    assert (cpu.seconds() - before, cpu.look()) == (0.75, (0.5, 0))


def test_a_child_inside_a_window_is_counted_or_said_to_be_missing():
    with measure(sources="estimate:4") as result:
        subprocess.run([sys.executable, "-c", BURN], check=True)
    if "children-escaped" in codes(result):  # Wine's jobs keep no times
        assert (sys.platform, result.unseen["joules"]) == ("win32", None)
    else:
        assert result.joules >= 1.9


def test_a_workers_children_end_with_it():
    sleeper = "import time; time.sleep(600)"
    parent = f"import subprocess as s, sys; print(s.Popen([sys.executable, '-c', {sleeper!r}]).pid)"
    with Scratch() as scratch:
        command = [sys.executable, "-u", "-c", f"{parent}; {sleeper}"]
        worker = scratch.start(command, stdout=subprocess.PIPE)
        with worker.stdout:
            child = psutil.Process(int(worker.stdout.readline()))
        scratch.end(worker)

    def has_ended():
        try:
            return not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert eventually(has_ended)


def test_no_read_lists_all_processes_without_waitid(monkeypatch, pytester):
    script = """
        import psutil
        from pytest_energy import benchmark
        from pytest_energy.sources import processes

        processes._CAN_PEEK = processes.HAS_PROC = False
        benchmark(list, min_time=0)
        listed, psutil.Process.children = [], lambda *arguments: listed.append(1) or []
        assert benchmark(list, min_time=0.02).joules and not listed
        """
    assert pytester.runpython(pytester.makepyfile(script)).ret == 0
    monkeypatch.setattr(processes, "_CAN_PEEK", False)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as child:
        assert processes.may_have_children()
        child.communicate(b"\n")


@pytest.mark.skipif(sys.platform == "win32", reason="it needs exec")
def test_run_is_not_given_the_memory_of_what_the_shell_ran_before(tmp_path):
    big = f"{sys.executable} -c \"b'x' * 300_000_000\""
    run = f"{sys.executable} -m pytest_energy run -o out.json -- sleep 0.2"
    subprocess.run(f"{big} && exec {run}", shell=True, cwd=tmp_path, check=True)
    assert (json.loads((tmp_path / "out.json").read_text())["results"][0]["peak_memory"] or 0) < 1e8


@pytest.mark.parametrize("encoding", ["cp932", "cp1251", "ascii"])
def test_results_print_on_any_code_page(tmp_path, monkeypatch, encoding):
    table = compare({"größer": list, "b": dict}, min_time=0, memory=False)
    with measure("名前 é", profile=True) as window:
        burn(0.02)
    with (tmp_path / "out").open("w", encoding=encoding) as output:
        monkeypatch.setattr(sys, "stdout", output)
        print(table, table["b"], table.ratio("b"), window, window.profile)
        assert main(["doctor", "--source", "estimate"]) == 0
    assert "x (" in (tmp_path / "out").read_text(encoding).replace("×", "x")


def test_pytests_table_and_failures_print_on_any_code_page(project, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    project.write(
        "test_it.py",
        """
        import pytest
        @pytest.mark.energy(max_joules="1 nJ", min_time=0.3)  # many ticks of Windows' clock
        def test_it(energy): energy(sum, range(999))
        """,
    )
    output = project.run("--energy", "--energy-source=estimate").stdout.str()
    assert "is over its budget" in output
    assert "\\x" not in output.replace(os.fspath(project.path), "")
    assert " uJ" in output
