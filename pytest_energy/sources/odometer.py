"""One counter's joules so far, and every reason to distrust them. All sources go through this."""

from ..runtime.system import math
from ..text.units import format_joules, format_seconds
from .kinds import highest_watts
from .protocol import Domain

_LATE_SECONDS, _LATE_STEPS = 1.0, 3
"""A counter may be this late with a step, and then hand over twice as much of the past."""
_LIVELY_READS = 3

Position = tuple[float, int, float, float]
"""The joules so far, how often the count broke, and for how long it has stalled and paused.

A pause is any long time without a step. It is a stall if the counter had moved steadily before.
"""
UNREAD: Position = (math.nan, -1, 0.0, 0.0)


def patience_seconds(resolution_seconds: float) -> float:
    """For how long a sensor that works may show no energy."""
    return max(_LATE_SECONDS, _LATE_STEPS * resolution_seconds)


def advance(before: float, now: float, wrap: float | None) -> float | None:
    """How far a counter has moved, or None if it went down and its range is not known."""
    if now >= before:
        return now - before
    return now + wrap - before if wrap and wrap >= before else None


class Odometer:
    """The running total of one raw counter.

    Give it each raw value. It corrects wraps, and notes resets, jumps and stalls.

    A reset looks like a wrap. What tells them apart is that the device cannot have drawn so much.
    """

    def __init__(self, domain: Domain, now: float) -> None:
        self._domain, self._highest_watts = domain, highest_watts(domain)
        self.patience = patience_seconds(domain.resolution_seconds)
        self._raw: float | None = None
        self._origin: float | None = None
        self._joules, self._breaks, self._stalled, self._paused = 0.0, 0, 0.0, 0.0
        self._read_at = self._moved_at = now
        self._moves_in_a_row = 0
        self.has_moved = False
        self._cause = ""

    @property
    def still_seconds(self) -> float:
        """For how long it had shown the same value when it was last read."""
        return self._read_at - self._moved_at

    @property
    def unwrapped(self) -> tuple[str, float] | None:
        """Its domain, and what the raw counter would show without the wraps seen so far."""
        return None if self._origin is None else (self._domain.name, self._origin + self._joules)

    def take(self, value: float, now: float) -> Position:
        if self._origin is None:
            self._origin = value
        before, seconds = self._raw, now - self._read_at
        is_due = seconds >= 2 * self._domain.resolution_seconds
        if value == before:
            self._paused += seconds
            # One that has only ever moved now and then may just be slower than it claims.
            if self._moves_in_a_row >= _LIVELY_READS and not self._domain.may_rest:
                self._stalled += seconds
            elif is_due:
                self._moves_in_a_row = 0
        elif before is not None:
            self._add(advance(before, value, self._domain.wrap_joules), seconds)
            if self.still_seconds > self.patience:
                self._moves_in_a_row = 0
            else:  # the wait between two of a counter's steps is neither
                self._paused -= self.still_seconds
                self._stalled -= self.still_seconds * (self._moves_in_a_row >= _LIVELY_READS)
            self._moves_in_a_row += is_due
            self._moved_at, self.has_moved = now, True
        self._raw, self._read_at = value, now
        return self._joules, self._breaks, self._stalled, self._paused

    def _add(self, joules: float | None, seconds: float) -> None:
        if joules is None:
            self._break(
                "its counter went down: it was reset, or its range is not known (for RAPL, make "
                "max_energy_range_uj readable)"
            )
        elif joules > self._highest_watts * (seconds + 2 * self.patience):
            self._break(
                f"its counter was reset or jumped: {format_joules(joules)} in "
                f"{format_seconds(seconds)} is more than the device can draw"
            )
        else:
            self._joules += joules

    def miss(self, now: float) -> Position:
        """The counter could not be read."""
        if (now - self._read_at) * self._highest_watts > (self._domain.wrap_joules or math.inf):
            self._break("its counter was unreadable for long enough to wrap")
            self._raw, self._read_at = None, now
        return UNREAD

    def bridge(self, joules: float, now: float, keep_raw: bool) -> Position:
        """Count energy that was found another way. Go on from the last raw value, or the next."""
        self._joules, self._raw = self._joules + joules, self._raw if keep_raw else None
        self._read_at = self._moved_at = now
        return self._joules, self._breaks, self._stalled, self._paused

    def _break(self, cause: str) -> None:
        self._breaks, self._cause = self._breaks + 1, cause

    def fault(self, start: Position, end: Position) -> str:
        """Why the difference of two positions, both read, is not the energy. Empty if it is."""
        if start[1] != end[1]:
            return self._cause
        if (stalled := end[2] - start[2]) > self.patience:
            return f"its counter stood still for {format_seconds(stalled)}"
        # One that moves steadily after its pause was not slow, but stuck.
        if self._moves_in_a_row >= _LIVELY_READS and (paused := self.pause(start, end)):
            return f"its counter stood still for {format_seconds(paused)}"
        return ""

    def pause(self, start: Position, end: Position) -> float:
        """The seconds between two positions without a step, or 0 if they are of no concern."""
        seconds = end[3] - start[3]
        return seconds if seconds > self.patience and not self._domain.may_rest else 0.0
