"""The program that ends pytest's workers and removes their folder once pytest has gone.

It learns of that when its input closes, which works even after SIGKILL. Each line of the input is
``+PID`` or ``-PID``, for a process that leads a group of its own. It is run by path, and its
arguments are the folder and the places to import from.
"""

import contextlib
import os
import shutil
import signal
import sys
from pathlib import Path

PREFIX, _LOCK, _CLAIMED = "pytest-energy-", "lock", "claimed"


def kill_group(pid: int) -> None:
    if sys.platform != "win32":  # where job objects do this
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def main() -> None:
    folder, sys.path = Path(sys.argv[1]), [*sys.path, *sys.argv[2:]]
    # Only here: filelock adds an audit hook, which would slow the code that pytest measures.
    from filelock import FileLock

    running: set[int] = set()
    with FileLock(folder / _LOCK):
        (folder / _CLAIMED).touch()  # until now, a free lock did not mean that it is abandoned
        for claimed in folder.parent.glob(f"{PREFIX}*/{_CLAIMED}"):
            with contextlib.suppress(OSError):  # it is in use, or another user's
                if claimed.parent != folder:
                    with FileLock(claimed.with_name(_LOCK), timeout=0):
                        claimed.unlink()
                    shutil.rmtree(claimed.parent, ignore_errors=True)
        for pid in map(int, sys.stdin):
            running = running | {pid} if pid > 0 else running - {-pid}
        for pid in running:
            kill_group(pid)
    for _ in range(2):  # a process may have been writing as it died
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()
