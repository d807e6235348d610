"""CPU clocks that move in ticks: 15.6 ms on Windows, and 10 ms under Wine and in some sandboxes."""

from functools import cache

from ..runtime.system import time

FINEST_SECONDS = 1e-6
_SPIN_SECONDS, _LONGEST_WAIT_SECONDS = 0.0002, 0.25


def next_tick() -> tuple[float, float]:
    """Keep a CPU busy until the clock moves. Gives by how much it did, and the seconds waited."""
    first, began = time.process_time(), time.perf_counter()
    now = began
    while (moved := time.process_time() - first) <= 0 and now < began + _LONGEST_WAIT_SECONDS:
        # Asking all the time could leave the work to another process, as it does under Wine.
        until = now + _SPIN_SECONDS
        while (now := time.perf_counter()) < until:
            pass
    return moved, now - began


@cache
def tick_seconds() -> float:
    """Found by trying, which takes microseconds where the clock is fine."""
    steps = [next_tick() for _ in range(2)]
    # Several busy threads move even a fine clock far, but then there was no wait.
    coarse = all(moved > 0.0009 for moved, _ in steps) and any(waited for _, waited in steps)
    return min(moved for moved, _ in steps) if coarse else FINEST_SECONDS
