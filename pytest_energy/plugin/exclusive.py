"""Under xdist, a measured test has its machine to itself while the rest run in parallel."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Generator

import pytest

from ..probes.marker import is_gated

if sys.platform != "win32":
    import fcntl


class Exclusive:
    """The hooks that let a measured test run alone among pytest-xdist's workers.

    Ordinary tests share a lock that a measured one takes alone. Everyone passes a turnstile first,
    and a measured test keeps it shut while it waits; otherwise a stream of ordinary tests would
    never leave the room empty.
    """

    def __init__(self, config: pytest.Config) -> None:
        run = vars(config)["workerinput"]["testrunuid"]
        stem = os.path.join(tempfile.gettempdir(), f"pytest-energy-{run}")
        self._paths = [f"{stem}.turnstile", f"{stem}.room"]
        self._turnstile, self._room = (
            os.open(p, os.O_CREAT | os.O_RDWR, 0o600) for p in self._paths
        )

    # Outermost, so that fixtures are inside the lock and waiting is outside any timeout.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        assert sys.platform != "win32"
        fcntl.flock(self._turnstile, fcntl.LOCK_EX)
        try:
            fcntl.flock(self._room, fcntl.LOCK_EX if is_gated(item) else fcntl.LOCK_SH)
        finally:
            fcntl.flock(self._turnstile, fcntl.LOCK_UN)
        try:
            return (yield)
        finally:
            fcntl.flock(self._room, fcntl.LOCK_UN)

    def pytest_unconfigure(self) -> None:
        os.close(self._turnstile)
        os.close(self._room)
        for path in self._paths:
            with contextlib.suppress(OSError):  # another worker was first
                os.unlink(path)
