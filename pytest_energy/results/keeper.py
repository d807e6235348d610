"""A process that keeps a baseline up to date during a run, so that a crash loses nothing.

In a process of its own, saving meets none of the tests' fakes, and outlives the run.
"""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path
from pickle import UnpicklingError, dumps, load
from time import monotonic
from typing import BinaryIO

from ..errors import EnergyError
from .file import Results, merge_into

_SMALL_BYTES = 100_000
"""A baseline up to this size is written after every test."""
_SHARE_OF_TIME = 0.05
"""A larger one is written as often as this share of the run's time allows."""
_WRITTEN, _HELD = b"written\n", b"held\n"

_SERVE = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import main; main(sys.argv[1])"
# Through a process that ends at once, so that tests find no child of ours beside their own.
_DETACH = (
    "import subprocess, sys; "
    "subprocess.Popen(sys.argv[1:], stdin=sys.stdin, stdout=sys.stdout, start_new_session=True)"
)


class Keeper:
    """The run's end of that process. Make it before any test runs."""

    def __init__(self, path: Path) -> None:
        keeper = [sys.executable, "-c", _SERVE, str(path), *map(str, sys.path)]
        launcher = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _DETACH, *keeper],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        launcher.wait()
        assert launcher.stdin and launcher.stdout
        self._orders, self._answers = launcher.stdin, launcher.stdout
        # Its start must not run beside a measurement. A sitecustomize may print before it.
        while (line := self._answers.readline()) and not line.endswith(_WRITTEN):
            pass

    def keep(self, results: Results) -> bool:
        """Hand results over. Gives whether these and all before them are in the file now."""
        try:
            self._orders.write(dumps(results))
            self._orders.flush()
            return self._answers.readline() == _WRITTEN
        except OSError:  # it was killed; the run still saves at its end
            return False

    def dismiss(self) -> None:
        """End the process without writing what it holds."""
        with contextlib.suppress(OSError), self._answers, self._orders:
            self._orders.write(dumps(None))


def serve(path: Path, orders: BinaryIO, answers: BinaryIO) -> None:
    """Merge each `Results` into the file, now or with later ones, until told to end."""
    held: list[Results] = []
    due = 0.0

    def write() -> None:
        machines = {key: machine for each in held for key, machine in each.machines.items()}
        merge_into(path, Results(machines, tuple(r for each in held for r in each.records)))
        held.clear()

    try:
        while True:
            answers.write(_HELD if held else _WRITTEN)
            answers.flush()
            if (results := load(orders)) is None:
                return
            held.append(results)
            if (began := monotonic()) >= due:
                with contextlib.suppress(EnergyError):  # the run tries again, and says why not
                    write()
                if held or path.stat().st_size > _SMALL_BYTES:
                    due = began + (monotonic() - began) / _SHARE_OF_TIME
    except (EOFError, OSError, UnpicklingError):  # the run died
        if held:
            write()


def main(path: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the run, which then dismisses it
    try:
        serve(Path(path), sys.stdin.buffer, sys.stdout.buffer)
    except EnergyError as error:
        sys.exit(f"pytest-energy: {error}")
