"""Starting, talking to and ending one worker's process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from _queue import Empty, SimpleQueue  # gevent replaces those of `queue`
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from pickle import dumps, load

from ..probes.identity import Tests, counterparts
from ..runtime.clock import start_thread
from ..runtime.system import time
from ..sources.processes import cpu_seconds_of, descendants
from .invocation import Invocation
from .messages import PROTOCOL, Answer, Collected, Done, Order, RunTest, Start, Timing, Watch
from .problems import Problem
from .scratch import Scratch
from .side import Side

PATIENCE_SECONDS = 1800
"""A worker that stays silent this long is taken to hang."""
_PROGRAM = "pytest_energy.workers.serving:serve"
_TEARDOWN_SECONDS = 30
_LOOK_SECONDS = 0.5
_IDLE_SHARE = 0.05


class Blocked(Exception):
    """A worker is overdue and uses no CPU, so it may be waiting for a lock that its twin holds."""


class Worker:
    """pytest in a process of its own, which collects only the `files`, if any are given."""

    def __init__(
        self,
        invocation: Invocation,
        side: Side,
        scratch: Scratch,
        files: Sequence[str] | None = None,
        hash_seed: int | None = None,
        watch: Watch | None = None,
        timing: Timing | None = None,
    ) -> None:
        self._scratch = scratch
        self._folder = tempfile.TemporaryDirectory("", "", scratch.path, True)
        self._log = Path(self._folder.name, "log")
        arguments = [f"--rootdir={side.moved(invocation.rootdir)}"]
        arguments += [side.moved_argument(each, invocation.folder) for each in invocation.arguments]
        if invocation.inifile and side.moved(invocation.inifile).exists():
            arguments[:0] = ["-c", str(side.moved(invocation.inifile))]
        environment = invocation.without_coverage()
        if hash_seed is not None:
            environment.setdefault("PYTHONHASHSEED", str(hash_seed))
        programs = [str(layer / "bin") for layer in side.layers]
        environment["PATH"] = os.pathsep.join([*programs, environment.get("PATH", os.defpath)])
        for folder in (invocation.folder, invocation.rootdir):
            os.makedirs(side.moved(folder), exist_ok=True)
        launcher = Path(__file__).with_name("launch.py")
        # Pipes of our own: those of a patched Popen may not be read from another thread.
        (its_input, orders), (answers, its_output) = os.pipe(), os.pipe()
        with self._log.open("wb") as log, open(its_input) as stdin, open(its_output, "w") as stdout:
            self._process = scratch.start(
                [invocation.python, *["-O"] * sys.flags.optimize, launcher],
                stdin=stdin,
                stdout=stdout,
                stderr=log,
                cwd=side.moved(invocation.folder),
                env=environment,
            )
        self._orders = open(orders, "wb")  # noqa: SIM115
        self._inbox: SimpleQueue[Answer | None] = SimpleQueue()
        start_thread(self._listen, answers)
        self.alive = True
        self.may_hold_fixtures = False
        self.keys: dict[str, str] = {}
        """Its own key for each test that it has."""
        self.loaded: dict[str, str] = {}
        """The file of each module and shared library that it has loaded."""
        # The launcher must read this before it may import us, so it is plain JSON.
        search_path = [os.path.join(invocation.folder, entry) for entry in sys.path]
        launch = json.dumps([_PROGRAM, PROTOCOL, vars(side), search_path], default=str)
        wanted = files and [str(side.moved(Path(file))) for file in files]
        places = str(side.work), str(side.tree), self._folder.name
        start = Start(arguments, wanted, *places, invocation.sensors(), watch, timing)
        self._send(f"{launch}\n".encode() + dumps(start))

    def _listen(self, descriptor: int) -> None:
        with contextlib.suppress(Exception), open(descriptor, "rb") as answers:
            while True:
                self._inbox.put(load(answers))
        self._inbox.put(None)

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # `_receive` tells why it has gone
            self._orders.write(data)
            self._orders.flush()

    def _cpu_seconds(self) -> float:
        total = 0.0
        with contextlib.suppress(OSError):  # one has just ended, which is a sign of life too
            for pid in (self._process.pid, *descendants(self._process.pid)):
                total += cpu_seconds_of(pid)
        return total

    def _wait(self, due_seconds: float | None, patience: float) -> Answer | None:
        if due_seconds is None:
            return self._inbox.get(timeout=patience)
        deadline, wait, used = time.perf_counter() + patience, due_seconds, None
        while time.perf_counter() < deadline:
            with contextlib.suppress(Empty):
                return self._inbox.get(timeout=wait)
            before, used, wait = used, self._cpu_seconds(), _LOOK_SECONDS
            if before is not None and abs(used - before) < _IDLE_SHARE * _LOOK_SECONDS:
                raise Blocked
        raise Empty

    def _receive(self, due_seconds: float | None = None, patience: float | None = None) -> Answer:
        """A worker that has crashed or hangs answers everything with `Done` and the cause."""
        patience = patience or PATIENCE_SECONDS
        try:
            answer = self._wait(due_seconds, patience) if self.alive else None
        except Empty:
            self.alive = False
            text = f"it gave no answer for {patience:.0f} s"
            return Done(Problem(text, is_crash=True, is_hang=True))
        if answer is None:
            self.alive = False
            return Done(Problem(f"its process {self._ending()}", is_crash=True))
        if isinstance(answer, Collected | Done):
            self.loaded |= answer.loaded
        return answer

    def _ending(self) -> str:
        try:
            code = self._process.wait(_TEARDOWN_SECONDS)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        return f"died: {signal.strsignal(-code)}" if code < 0 else f"ended with exit code {code}"

    def collected(self, tests: Tests, by_case_alone: Collection[str] = ()) -> Collected:
        """Wait until it has started, and find these tests among its own. See `counterparts`."""
        answer = self._receive()
        if isinstance(answer, Done):
            assert answer.problem
            last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2][:300]
            text = ": ".join(filter(None, [answer.problem.text, last_words]))
            return Collected({}, {"": Problem(text)})
        assert isinstance(answer, Collected)
        self.keys = counterparts(tests, answer.tests, by_case_alone)
        return answer

    def ask(
        self, order: Order, due_seconds: float | None = None, patience: float | None = None
    ) -> Answer:
        """Raises `Blocked` if it is idle once its answer is due. After `patience` s, it hangs."""
        if isinstance(order, RunTest):
            order = replace(order, key=self.keys.get(order.key, ""))
        self.may_hold_fixtures = True
        self._send(dumps(order))
        return self._receive(due_seconds, patience)

    def dismiss(self) -> None:
        """The end of its input tells it to tear its fixtures down and leave."""
        with contextlib.suppress(OSError):
            self._orders.close()

    def end(self, hurry: bool = False) -> None:
        if self._process.returncode is not None:
            return
        try:
            self.dismiss()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_TEARDOWN_SECONDS if self.alive and not hurry else 1)
        finally:
            self.alive = self.may_hold_fixtures = False
            self._scratch.end(self._process)
            self._folder.cleanup()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self.end(hurry=bool(error))


def run_alone(invocation: Invocation, tests: Tests) -> Done:
    """Measure one test of the working tree in a fresh process."""
    ((key, test),) = tests.items()
    today = Side(invocation.rootdir, invocation.rootdir)
    with Scratch() as scratch, Worker(invocation, today, scratch, [test.file]) as worker:
        worker.collected(tests)
        done = worker.ask(RunTest(key))
    assert isinstance(done, Done)
    return done
