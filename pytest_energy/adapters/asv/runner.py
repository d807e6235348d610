"""Running one case of a benchmark: its folder, its ``setup_cache`` and its time limit."""

import contextlib
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

from ...probes.probe import Probe
from .benchmark import Benchmark


class Runner:
    """Runs a process's benchmarks in folders under `scratch`, and keeps their caches there."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._cache_folders: dict[str, Path] = {}

    def run(self, found: Benchmark, values: tuple[object, ...], probe: Probe | None) -> None:
        """Without a `probe` it is called once, and nothing is measured."""
        __tracebackhide__ = True
        benchmark = Benchmark(*found.place)
        benchmark.choose(values)
        with contextlib.ExitStack() as stack:
            if benchmark.cache_key:
                folder = self._cache_folder(benchmark)
            else:
                temporary = tempfile.TemporaryDirectory("", "", self._scratch, True)
                folder = Path(stack.enter_context(temporary))
            stack.enter_context(_working_in(folder))
            if benchmark.cache_key:
                benchmark.take_cache((folder / "cache.pickle").read_bytes())
            stack.callback(benchmark.tear_down)
            _measure(benchmark, probe)

    def _cache_folder(self, benchmark: Benchmark) -> Path:
        __tracebackhide__ = True
        if (key := str(benchmark.cache_key)) not in self._cache_folders:
            folder = Path(tempfile.mkdtemp(dir=self._scratch))
            with _working_in(folder), _time_limit(benchmark.cache_timeout):
                # On an instance of its own: under asv, what it leaves on `self` is lost.
                (folder / "cache.pickle").write_bytes(Benchmark(*benchmark.place).make_cache())
            self._cache_folders[key] = folder
        return self._cache_folders[key]


def _measure(benchmark: Benchmark, probe: Probe | None) -> None:
    __tracebackhide__ = True
    first: list[object] = []

    def call() -> None:
        """It returns nothing, since asv neither drains an iterator nor awaits a coroutine."""
        __tracebackhide__ = True
        value = benchmark.call()
        if not first:
            first.append(value if benchmark.has_figure else None)
            limit.close()

    with contextlib.ExitStack() as limit:
        limit.enter_context(_time_limit(benchmark.timeout))
        if not (probe and benchmark.needs_setups):
            benchmark.set_up()
        if probe:
            setup = benchmark.set_up if benchmark.needs_setups else None
            probe.benchmark({None: call}, setup, {}, lambda results: None)
        else:
            call()
    figures = benchmark.figures_of(first[0]) if benchmark.has_figure else {}
    if probe:
        probe.own_figures = figures
        probe.extra |= {"unit": benchmark.unit} if benchmark.unit else {}


@contextlib.contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


@contextlib.contextmanager
def _time_limit(seconds: float | None) -> Iterator[None]:
    """pytest-timeout uses the same timer, and gets it back afterwards."""
    is_main = threading.current_thread() is threading.main_thread()
    if sys.platform == "win32" or not (seconds and is_main):
        yield
        return

    def fail(*_: object) -> None:
        __tracebackhide__ = True
        pytest.fail(f"it took over {seconds:g} s, its timeout")

    handler = signal.signal(signal.SIGALRM, fail)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
