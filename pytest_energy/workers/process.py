"""Starting, talking to and ending one worker's process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from _queue import Empty, SimpleQueue  # gevent replaces those of `queue`
from collections.abc import Sequence
from pathlib import Path
from pickle import dumps, load

from ..errors import EnergyError
from ..system import thread
from .invocation import Invocation
from .messages import PROTOCOL, Answer, Collected, Done, Order, RunTest, Start

PATIENCE_SECONDS = 1800
"""A worker that stays silent this long is taken to hang."""
_TEARDOWN_SECONDS = 30


class Worker:
    def __init__(
        self,
        invocation: Invocation,
        work: Path,
        tree: Path,
        files: Sequence[str] | None = None,
        hash_seed: int | None = None,
    ) -> None:
        """Run the tests of `tree`, which stands for the working tree `work`."""

        def moved(path: object) -> str:
            text = str(path)
            if "site-packages" in text:
                return text
            return f"{text}{os.sep}".replace(f"{work}{os.sep}", f"{tree}{os.sep}")[:-1]

        self._scratch = tempfile.TemporaryDirectory("-worker", "pytest-energy-", None, True)
        self._log = Path(self._scratch.name, "log")
        arguments = [f"--rootdir={moved(invocation.rootdir)}", *map(moved, invocation.arguments)]
        if invocation.inifile and os.path.exists(moved(invocation.inifile)):
            arguments[:0] = ["-c", moved(invocation.inifile)]
        # Coverage would slow the worker, and count the ref's lines.
        environment = {
            name: value
            for name, value in invocation.environment.items()
            if not name.startswith(("COV_CORE_", "COVERAGE_PROCESS_"))
        }
        if hash_seed is not None:
            environment.setdefault("PYTHONHASHSEED", str(hash_seed))
        for folder in (invocation.folder, invocation.rootdir):
            os.makedirs(moved(folder), exist_ok=True)
        launcher = Path(__file__).with_name("launch.py")
        # Pipes of our own: those of a patched Popen may not be read from another thread.
        (its_input, orders), (answers, its_output) = os.pipe(), os.pipe()
        with self._log.open("wb") as log, open(its_input) as stdin, open(its_output, "w") as stdout:
            self._process = subprocess.Popen(
                [invocation.python, *["-O"] * sys.flags.optimize, launcher],
                stdin=stdin,
                stdout=stdout,
                stderr=log,
                cwd=moved(invocation.folder),
                env=environment,
                start_new_session=True,  # so that its own children can be ended with it
            )
        self._orders = open(orders, "wb")  # noqa: SIM115
        self._inbox: SimpleQueue[Answer | None] = SimpleQueue()
        thread.start_new_thread(self._listen, (answers,))
        self.alive = True
        # The launcher must read this before it may import us, so it is plain JSON.
        search_path = [os.path.join(invocation.folder, entry) for entry in sys.path]
        launch = [PROTOCOL, str(work), str(tree), invocation.packages, search_path]
        wanted = files and [moved(file) for file in files]
        start = Start(arguments, wanted, tree != work, self._scratch.name, invocation.sensors())
        self._send(json.dumps(launch).encode() + b"\n" + dumps(start))

    def _listen(self, descriptor: int) -> None:
        with contextlib.suppress(Exception), open(descriptor, "rb") as answers:
            while True:
                self._inbox.put(load(answers))
        self._inbox.put(None)

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # `_receive` tells why it has gone
            self._orders.write(data)
            self._orders.flush()

    def _receive(self) -> Answer:
        """A worker that has crashed or hangs answers everything with `Done` and the cause."""
        try:
            answer = self._inbox.get(timeout=PATIENCE_SECONDS) if self.alive else None
        except Empty:
            self.alive = False
            return Done(f"it gave no answer for {PATIENCE_SECONDS} s")
        if answer is None:
            self.alive = False
            lines = self._log.read_text(errors="replace").strip().splitlines()
            errors = [text for text in lines if "error" in text.lower()]
            return Done(f"its process ended: {(errors or lines or ['no output'])[-1][:300]}")
        if isinstance(answer, Collected | Done) and answer.foreign:
            raise EnergyError(
                f"--energy-against: a side imported {answer.foreign[0]}, which is not its own "
                "copy, so both sides could be running the same code. Install the project with "
                "`pip install -e .`, or set pytest's `pythonpath`"
            )
        return answer

    def collected(self) -> Collected:
        """Wait until it has started."""
        answer = self._receive()
        if isinstance(answer, Done):
            return Collected({}, {"": answer.problem or ""})
        assert isinstance(answer, Collected)
        return answer

    def ask(self, order: Order) -> Answer:
        self._send(dumps(order))
        return self._receive()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            # The end of its input tells it to tear its fixtures down and leave.
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._orders.close()
                self._process.wait(_TEARDOWN_SECONDS if self.alive and not error else 1)
        finally:
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._scratch.cleanup()


def run_alone(invocation: Invocation, test: str, file: Path) -> Done:
    """Measure one test of the working tree in a fresh process."""
    with Worker(
        invocation, invocation.rootdir, invocation.rootdir, [str(file.resolve())]
    ) as worker:
        worker.collected()
        done = worker.ask(RunTest(test))
    assert isinstance(done, Done)
    return done
