"""Where every thread is right now, found without disturbing any of them.

Listing the threads has two dangers:

- Before Python 3.12, `sys._current_frames()` may collect garbage while it holds the interpreter's
  lock on its threads. If that frees a `threading.local`, or lets a thread start or end, the process
  hangs for good. So the collector is off meanwhile.
- To ask for the clock of a thread that has ended crashes the process.

Another thread can run between any two lines of Python. It could end there, or find the collector
off and leave it so. That is why the steps here are lazy iterators over built-in functions: one
call of `list` runs them all in native code, which keeps the GIL.
"""

import sys
from collections.abc import Callable, Iterator
from itertools import chain, compress, starmap, tee
from types import FrameType
from typing import TypeVar

from ..runtime.system import gc, time

HAS_THREAD_CLOCKS = hasattr(time, "pthread_getcpuclockid")

_T = TypeVar("_T")


def current_frames() -> dict[int, FrameType]:
    """The innermost frame of each thread, by the thread's identity."""
    return _without_collecting(_lazy_call(sys._current_frames))[0]


def frames_and_clocks() -> tuple[dict[int, FrameType], dict[int, int]]:
    """The same, and each thread's CPU clock where the system has such clocks."""
    if not HAS_THREAD_CLOCKS:
        return current_frames(), {}
    assert sys.platform == "linux"  # for mypy: others that have these clocks work too
    listing, again = tee(_lazy_call(sys._current_frames))
    clocks = _without_collecting(map(time.pthread_getcpuclockid, chain.from_iterable(listing)))
    frames = next(again)
    return frames, dict(zip(frames, clocks, strict=True))


def _lazy_call(function: Callable[[], _T]) -> Iterator[_T]:
    """Calls it once, when its result is asked for."""
    return starmap(function, [()])


def _without_collecting(steps: Iterator[_T]) -> list[_T]:
    """Run the steps with the garbage collector off, and leave it as it was."""
    if sys.version_info >= (3, 12):  # it collects only between lines of Python
        return list(steps)
    is_on, was_on = tee(_lazy_call(gc.isenabled))
    turn_off: Iterator[_T] = filter(None, starmap(gc.disable, compress([()], is_on)))
    turn_back_on: Iterator[_T] = filter(None, starmap(gc.enable, compress([()], was_on)))
    try:
        return list(chain(turn_off, steps, turn_back_on))
    finally:
        list(turn_back_on)  # used up already, unless a step raised
