"""CI cancels a job with SIGTERM. Taking it for Ctrl-C lets us clean up, and write the results."""

import contextlib
import os
import signal
import sys
from typing import NoReturn

import pytest


class Termination:
    """The hooks that end a session on SIGTERM as on Ctrl-C."""

    def __init__(self) -> None:
        self._session: pytest.Session | None = None
        self._held = False
        if sys.platform != "win32":
            os.register_at_fork(
                before=self._hold, after_in_parent=self._let_through, after_in_child=self._in_child
            )

    def _interrupt(self, *_: object) -> NoReturn:
        if self._session:
            self._session.shouldstop = "terminated"  # in case the test swallows the exception
        raise KeyboardInterrupt

    def _swap(self, old: object, new: object) -> None:
        """The program's own handler stays. Only the main thread may set one."""
        if signal.getsignal(signal.SIGTERM) == old:
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGTERM, new)  # type: ignore[arg-type]

    # A forked child must still die of SIGTERM, even of one that comes before it is ready.
    def _hold(self) -> None:
        self._held = signal.SIGTERM not in signal.pthread_sigmask(
            signal.SIG_BLOCK, [signal.SIGTERM]
        )

    def _let_through(self) -> None:
        if self._held:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def _in_child(self) -> None:
        self.pytest_unconfigure()
        self._let_through()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        self.pytest_runtest_logstart()

    def pytest_runtest_logstart(self) -> None:
        self._swap(signal.SIG_DFL, self._interrupt)  # again, since a test may have reset it

    def pytest_unconfigure(self) -> None:
        self._swap(self._interrupt, signal.SIG_DFL)
