"""The program that ends pytest's workers and removes their folder once pytest has gone.

It learns of that when its input closes, which works even after SIGKILL. Each line of the input is
``+PID`` or ``-PID``, for a process that leads a group of its own. It is run by path.
"""

import contextlib
import os
import shutil
import signal
import sys


def kill_group(pid: int) -> None:
    if sys.platform != "win32":  # where job objects do this
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def main() -> None:
    running: set[int] = set()
    for pid in map(int, sys.stdin):
        running = running | {pid} if pid > 0 else running - {-pid}
    for pid in running:
        kill_group(pid)
    for _ in range(2):  # a process may have been writing as it died
        shutil.rmtree(sys.argv[1], ignore_errors=True)


if __name__ == "__main__":
    main()
