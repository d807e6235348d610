"""In a worker: running ordinary tests, and telling what the timed functions cost in each."""

import ast
import builtins
import functools
import gc
import importlib
import math
import os
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import pytest

from ..probes.identity import source_digest
from ..runtime.system import resource, time
from .imports import GrowingFile
from .messages import Cost, Done, Inside, Timed, Timing
from .stopwatch import NAME

_SEED_OPTIONS = ("hypothesis_seed", "randomly_seed")


class Timer:
    """The hooks of a worker whose functions hold stopwatches."""

    def __init__(self, timing: Timing) -> None:
        self._timing, self._journal = timing, GrowingFile(timing.journal)
        self._stopwatches = getattr(builtins, NAME)
        self._stopwatches.report_due = math.inf
        self._entry_seconds = self._stopwatches.entry_seconds()
        self._seed = int(os.environ.get("PYTHONHASHSEED", "0").replace("random", "0"))
        self._import, self._digest = builtins.__import__, functools.cache(source_digest)
        if timing.newer_tests:
            builtins.__import__ = self._import_leniently

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Any:
        vars(config.option).update({k: self._seed for k in _SEED_OPTIONS if k in config.option})
        return (yield)

    def pytest_collection_finish(self) -> None:
        if builtins.__import__ == self._import_leniently:
            builtins.__import__ = self._import

    def run(self, item: pytest.Item, run_test: Callable[[pytest.Item], Done]) -> Timed:
        """Each run of a test, on either side, draws the same random numbers."""
        random.seed(self._seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(self._seed)
        gc.collect(1)  # or the same function would pay for it in every pair
        self._totals()
        thread = self._stopwatches.thread
        start, waits, lost = time.perf_counter(), _waits(), thread.lost_seconds
        problem = run_test(item).problem
        seconds = time.perf_counter() - start
        inside = self._totals(never_waited=waits == _waits() > 0)
        source, lost = self._source(item) if inside else "", thread.lost_seconds - lost
        return Timed(problem, seconds, lost, inside, self._entry_seconds, source)

    def _source(self, item: pytest.Item) -> str:
        if doctest := getattr(item, "dtest", None):
            return "".join(example.source for example in doctest.examples)
        return self._digest(getattr(item, "function", None))

    def _totals(self, never_waited: bool = False) -> dict[int, Inside]:
        """Since the last call, in this process and in its children.

        Where the test never waited, wall time beyond its CPU time went to other programs.
        """
        self._stopwatches.report()
        found: dict[int, Inside] = {}
        for line in self._journal.new_lines():
            number, inner, outermost, callers = ast.literal_eval(line.decode())
            if never_waited:
                inner[3], outermost[3] = inner[2], outermost[2]
            before = found.get(number, Inside())
            found[number] = Inside(
                Cost.total([before.whole, Cost(*inner), Cost(*outermost)]),
                Cost.total([before.outermost, Cost(*outermost)]),
                before.callers | set(callers),
            )
        return found

    def _import_leniently(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        """Today's test file may import what the ref lacks. Only the tests that use it then fail."""
        importer = (globals or {}).get("__file__")
        if not fromlist or importer not in self._timing.newer_tests or "*" in fromlist:
            return self._import(name, globals, locals, fromlist, level)
        module: object = None
        try:
            module = self._import(name, globals, locals, fromlist, level)
        except ModuleNotFoundError:
            if not level and name.partition(".")[0] not in self._timing.packages:
                raise
        lacking = [each for each in fromlist if not hasattr(module, each)]
        if not lacking or not (level or name.partition(".")[0] in self._timing.packages):
            return module
        present = {each: getattr(module, each) for each in fromlist if each not in lacking}
        return SimpleNamespace(**present, **dict(self._stand_ins(lacking)))

    def _stand_ins(self, names: Iterable[str]) -> Iterable[tuple[str, object]]:
        for name in names:
            if name in self._timing.formerly:
                module, earlier = self._timing.formerly[name]
                yield name, getattr(importlib.import_module(module), earlier)
            else:
                yield name, type(name, (_Lacking,), {})


class _Lacking(Exception):
    """Stands for a function, class or error that the ref does not have."""

    def __new__(cls, *args: object, **kwargs: object) -> "_Lacking":
        raise ImportError(f"the git ref has no {cls.__name__}")


def _waits() -> int:
    """How often this thread has given its CPU up, or 0 where that is not known."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if sys.platform == "linux" else 0
