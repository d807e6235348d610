"""A temporary folder and the processes that work in it. Neither outlives pytest."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import EnergyError
from ..runtime.system import os
from . import watchdog

if sys.platform == "win32":
    import psutil

    from ..sources.windows import Job

_SHOWN_LINES = 25
_CREATE_SUSPENDED = 0x4


class Scratch:
    """A temporary folder, with the processes that were started for it.

    A `watchdog` cleans up after a signal. If that is killed too, the next run does.
    """

    def __init__(self) -> None:
        self._endings: dict[int, Callable[[], None]] = {}
        self.path = Path(tempfile.mkdtemp(prefix=watchdog.PREFIX)).resolve()
        its_input, self._to_watchdog = os.pipe()
        with open(its_input) as stdin:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", watchdog.__file__, self.path, *sys.path],
                stdin=stdin,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def start(self, command: Sequence[Any] | str, **options: Any) -> "subprocess.Popen[bytes]":
        """In a group of its own, so that its children end with it. Text goes to a shell."""
        shell = isinstance(command, str)
        if sys.platform == "win32":
            return self._start_in_a_job(command, shell=shell, **options)
        process = subprocess.Popen(command, shell=shell, start_new_session=True, **options)
        self._tell(process.pid)
        return process

    if sys.platform == "win32":

        def _start_in_a_job(self, command: Any, **options: Any) -> "subprocess.Popen[bytes]":
            """Windows ends the job when we end. Until it is in there, the process must not run."""
            job = Job(ends_with_us=True)
            process = subprocess.Popen(command, creationflags=_CREATE_SUSPENDED, **options)
            try:
                job.add(process.pid)
                psutil.Process(process.pid).resume()
            except BaseException:
                process.kill()
                raise
            self._endings[process.pid] = job.end
            return process

    def end(self, process: "subprocess.Popen[bytes]") -> None:
        self._endings.pop(process.pid, partial(watchdog.kill_group, process.pid))()
        process.wait()
        self._tell(-process.pid)

    def _tell(self, number: int) -> None:
        with contextlib.suppress(OSError):
            os.write(self._to_watchdog, b"%+d\n" % number)

    def run(
        self, command: Sequence[str] | str, folder: Path, variables: Mapping[str, str], failure: str
    ) -> str:
        """Gives its output. If it fails, the error is `failure` and the end of that."""
        with (self.path / "output").open("w+", errors="replace") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = self.start(command, cwd=folder, env=variables, **streams)
            try:
                code = process.wait()
            finally:
                self.end(process)
            output.seek(0)
            if code:
                lines = "".join(output.readlines()[-_SHOWN_LINES:]).rstrip()
                raise EnergyError(f"{failure} (exit code {code}):\n{lines}")
            return output.read()

    def __enter__(self) -> "Scratch":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._to_watchdog)
        self._watchdog.wait()
        shutil.rmtree(self.path, ignore_errors=True)
