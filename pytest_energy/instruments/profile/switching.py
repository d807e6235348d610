"""Shortening the wait for the GIL while a profile is taken, unless the program chooses its own.

With Python's 5 ms the sampler would get in where code next lets the GIL go, and charge that place
with the work before it.
"""

import sys

SHORT_MICROSECONDS = 397
"""No program would choose this number, so any other is the program's."""


def _microseconds() -> int:
    return round(sys.getswitchinterval() * 1e6)


class SwitchInterval:
    """Python's switch interval. Profiles may overlap, so they share one of these."""

    def __init__(self) -> None:
        self._usual = _microseconds()

    def take(self) -> None:
        """Note the program's interval, and shorten it."""
        if (now := _microseconds()) != SHORT_MICROSECONDS:
            self._usual = now
        self.shorten()

    def shorten(self) -> None:
        self._replace(self._usual, min(self._usual, SHORT_MICROSECONDS))

    def restore(self) -> None:
        self._replace(SHORT_MICROSECONDS, self._usual)

    @staticmethod
    def _replace(expected: int, wanted: int) -> None:
        if _microseconds() == expected != wanted:
            sys.setswitchinterval((wanted + 0.5) / 1e6)  # it rounds down


switch_interval = SwitchInterval()
