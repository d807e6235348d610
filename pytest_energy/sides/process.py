"""Starting, talking to and ending one side's process."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import EnergyError

PROTOCOL = 1
PATIENCE_SECONDS = 1800
"""A side that stays silent this long is taken to hang."""
_TEARDOWN_SECONDS = 30

Message = dict[str, Any]


class SideEnded(EnergyError):
    """The process crashed, hung or could not start pytest."""


@dataclass(frozen=True)
class Invocation:
    """How the user's pytest was started, so that a side can be started likewise."""

    arguments: Sequence[str]
    folder: Path
    rootdir: Path
    inifile: Path | None
    sensors: Mapping[str, Any]
    """A ticket from `sharing.share`."""
    environment: Mapping[str, str]
    packages: Mapping[str, Sequence[str]] = field(default_factory=dict)


class Side:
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

        self._scratch = tempfile.TemporaryDirectory("-side", "pytest-energy-", None, True)
        self._log = Path(self._scratch.name, "log")
        arguments = [f"--rootdir={moved(invocation.rootdir)}", *map(moved, invocation.arguments)]
        if invocation.inifile and os.path.exists(moved(invocation.inifile)):
            arguments[:0] = ["-c", moved(invocation.inifile)]
        # Coverage would slow the side, and count the ref's lines.
        environment = {
            name: value
            for name, value in invocation.environment.items()
            if not name.startswith(("COV_CORE_", "COVERAGE_PROCESS_"))
        }
        if hash_seed is not None:
            environment.setdefault("PYTHONHASHSEED", str(hash_seed))
        for folder in (invocation.folder, invocation.rootdir):
            os.makedirs(moved(folder), exist_ok=True)
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [
                    sys.executable,
                    *["-O"] * sys.flags.optimize,
                    Path(__file__).with_name("launch.py"),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=moved(invocation.folder),
                env=environment,
                encoding="utf-8",
                start_new_session=True,  # so that its own children can be ended with it
            )
        self._inbox: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._listen, name="pytest-energy", daemon=True).start()
        self.alive = True
        self.send({
            "protocol": PROTOCOL,
            "work": str(work),
            "tree": str(tree),
            "packages": invocation.packages,
            "search_path": [os.path.join(invocation.folder, entry) for entry in sys.path],
            "arguments": arguments,
            "files": files and [moved(file) for file in files],
            "scratch": self._scratch.name,
            "sensors": invocation.sensors,
        })  # fmt: skip

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as answers:
            for line in answers:
                self._inbox.put(line)
        self._inbox.put("")

    def send(self, message: Message) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # `receive` tells why it has gone
            self._process.stdin.write(json.dumps(message) + "\n")
            self._process.stdin.flush()

    def receive(self) -> Message:
        try:
            line = self._inbox.get(timeout=PATIENCE_SECONDS) if self.alive else ""
        except queue.Empty:
            self.alive = False
            raise SideEnded(f"it gave no answer for {PATIENCE_SECONDS} s") from None
        if not line:
            self.alive = False
            lines = self._log.read_text(errors="replace").strip().splitlines()
            errors = [text for text in lines if "error" in text.lower()]
            raise SideEnded(f"its process ended: {(errors or lines or ['no output'])[-1][:300]}")
        message: Message = json.loads(line)
        return message

    def ask(self, message: Message) -> Message:
        self.send(message)
        return self.receive()

    def __enter__(self) -> "Side":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        try:
            # The end of its input tells it to tear its fixtures down and leave.
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                assert self._process.stdin
                self._process.stdin.close()
                self._process.wait(_TEARDOWN_SECONDS if self.alive and not error else 1)
        finally:
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    self._process.kill()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._scratch.cleanup()
