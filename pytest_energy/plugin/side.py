"""pytest inside a side's process: it runs the tests that it is told to, when it is told to."""

import contextlib
import hashlib
import inspect
import json
import os
import sys
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import pytest

from ..measuring.compare import Comparison
from ..measuring.measurement import Benchmark
from ..measuring.meter import Meter
from ..measuring.plan import STEPS_IN_A_TURN, Plan
from ..measuring.runner import Runner, Turn
from ..measuring.sharing import borrow
from ..measuring.summary import summarize, turn_joules
from ..results.machine import Machine
from ..results.record import Record
from ..results.values import shorten
from ..sides.process import PROTOCOL, Message
from . import RECORDER, SIDE
from .marker import Marker
from .options import Options, parse_options
from .probe import Probe
from .recorder import Recorder, is_gated

# Options that would make a side write the user's files, wait for input or start more processes.
_DISARMED = {
    "numprocesses": 0, "dist": "no", "tx": [], "distload": False, "looponfail": False,
    "xmlpath": None, "htmlpath": None, "report_log": None, "json_report": False, "pastebin": None,
    "allure_report_dir": None, "log_file": os.devnull, "usepdb": False, "trace": False,
    "lf": False, "failedfirst": False, "stepwise": False, "maxfail": 0, "reruns": 0, "timeout": 0,
    "testmon": False, "collectonly": False, "no_energy": False,
}  # fmt: skip


class TurnTakingProbe(Probe):
    """Its benchmarks run one turn at a time, on order."""

    def __init__(self, meter: Meter, options: Options, marker: Marker, side: "Side") -> None:
        super().__init__(meter, options, marker)
        self._side = side

    def take_pace(self, name: str | None) -> None:
        """The other side is the yardstick."""

    async def run_benchmark(self, runner: Runner, name: str | None, plan: Plan) -> Benchmark[Any]:
        await runner.warm_up()
        self._side.took_turns.add(name)
        turns: list[Turn] = []
        order = self._side.report(
            {"is": "benchmark", "name": name or "", "call_seconds": runner.call_seconds}
        )
        while order["do"] == "turn":
            _move_to(order["core"])
            turns.append(await runner.turn(1, order["calls"], STEPS_IN_A_TURN))
            order = self._side.report(
                {"is": "turn", "joules": turn_joules(runner.meter, turns[-1])}
            )
        turns = turns or [await runner.turn(1, 1, STEPS_IN_A_TURN)]
        # The test may read its own memory figure, so one is always taken.
        watch = await runner.peaks(3 if order["memory"] else 1) if plan.memory else None
        return summarize(runner, name, turns, watch, {} if plan.idle else None)

    async def run_comparison(self, runners: Mapping[str, Runner], plan: Plan) -> Comparison:
        return Comparison({n: await self.run_benchmark(r, n, plan) for n, r in runners.items()})


def _move_to(core: int) -> None:
    """Cores slow down independently, so both sides start a turn on the same one.

    The thread is let go again at once: pinning would also confine the threads that it starts.
    """
    if sys.platform == "linux":
        allowed = sorted(os.sched_getaffinity(0))
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, [allowed[core % len(allowed)]])
            os.sched_setaffinity(0, allowed)


def _source_digest(item: pytest.Item) -> str:
    try:
        source = inspect.getsource(item.function)  # type: ignore[attr-defined]
    except (AttributeError, OSError, TypeError):
        source = ""
    return hashlib.sha256(source.encode()).hexdigest()


def _cause(report: pytest.TestReport | pytest.CollectReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2]
    crash = getattr(report.longrepr, "reprcrash", None)
    lines = report.longreprtext.strip().splitlines() or ["failed"]
    return str(crash.message if crash else lines[-1].removeprefix("E ").strip()).split("\n")[0][
        :300
    ]


class Side:
    __name__ = SIDE

    def __init__(
        self, orders: TextIO, answers: TextIO, settings: Message, foreign: Callable[[], list[str]]
    ) -> None:
        self._orders, self._answers = orders, answers
        self._settings = settings
        self._foreign = foreign
        self._errors: dict[str, str] = {}
        self._problem: str | None = None
        self._records: Sequence[Record] = ()
        self._alone = False
        self._tolerance: float | None = None
        self.took_turns: set[str | None] = set()

    def report(self, message: Message) -> Message:
        """Answer, and wait for the next order."""
        try:
            self._answers.write(json.dumps(message) + "\n")
            self._answers.flush()
            line = self._orders.readline()
        except OSError:
            line = ""
        if not line:
            pytest.exit("no more orders", 0)
        order: Message = json.loads(line)
        return order

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        vars(config.option).update({k: v for k, v in _DISARMED.items() if k in config.option})
        config.option.basetemp = os.path.join(self._settings["scratch"], "tmp")
        if self._settings["tree"] != self._settings["work"]:
            # A file or a test that the ref lacks would be a usage error.
            paths = dict.fromkeys(argument.partition("::")[0] for argument in config.args)
            config.args = [p for p in paths if config.option.pyargs or os.path.exists(p)]
        return (yield)

    def attach(self, config: pytest.Config) -> None:
        """Called in place of the plugin's usual start."""

        def make_probe(meter: Meter, options: Options, marker: Marker) -> Probe:
            self._tolerance = marker.tolerance
            if self._alone:
                return Probe(meter, options, marker)
            return TurnTakingProbe(meter, options, marker, self)

        def keep(report: pytest.TestReport, records: Iterable[Record], machine: Machine) -> None:
            self._records = list(records)

        meter = borrow(self._settings["sensors"])
        recorder = Recorder(meter, parse_options(config), None, keep, make_probe)
        config.pluginmanager.register(recorder, RECORDER)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        files = self._settings["files"]
        unwanted = (
            files and collection_path.is_file() and str(collection_path.resolve()) not in files
        )
        return True if unwanted else None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._errors[report.nodeid.removeprefix(".")] = _cause(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        skipped_subtest = report.skipped and hasattr(report, "context")
        if not report.passed and not skipped_subtest:
            self._problem = self._problem or _cause(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        items = {shorten(item.nodeid): item for item in session.items}
        tests = {
            name: {"file": str(item.path.resolve()), "source": _source_digest(item)}
            for name, item in items.items()
            if is_gated(item)
        }
        answer: Message = {"tests": tests, "errors": self._errors, "foreign": self._foreign()}
        while True:
            order = self.report(answer)
            if order["do"] == "check":
                answer = {"foreign": self._foreign()}
            else:
                self._alone = order.get("alone", False)
                if not self._alone:
                    _move_to(order["core"])
                answer = self._run(items.get(order["test"]))

    def _run(self, item: pytest.Item | None) -> Message:
        self._problem = None
        self._records = []
        self.took_turns.clear()
        if item is None:
            self._problem = "its id differs from process to process"
        else:
            # The next test is not known yet. Naming the parent in its place keeps the wider
            # fixtures alive, and those that this test doesn't need are torn down here.
            item.session._setupstate.teardown_exact(item)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        results = [
            {**record.to_dict(), "took_turns": record.figures.name in self.took_turns}
            for record in self._records
        ]
        done = {"is": "done", "problem": self._problem, "results": results}
        return done | {"tolerance": self._tolerance}


def serve(
    orders: TextIO, answers: TextIO, settings: Message, foreign: Callable[[], list[str]]
) -> None:
    if settings["protocol"] != PROTOCOL:
        raise SystemExit("error: the two sides have incompatible versions of pytest-energy")
    cache = os.path.join(settings["scratch"], "cache")
    side = Side(orders, answers, settings, foreign)
    pytest.main(["--energy", "-o", f"cache_dir={cache}", *settings["arguments"]], plugins=[side])
