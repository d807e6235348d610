"""Time and background work, behind one object that tests can replace."""

import os
import threading
import time
from collections.abc import Callable

Task = Callable[[], float | None]
"""One step of background work. It returns the seconds until its next step, or None to end."""


class Overhead:
    """CPU time that the instrument itself has used, and that is kept out of the user's figures."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.cpu_seconds = 0.0
        self._lock = threading.Lock()

    def add(self, cpu_seconds: float) -> None:
        with self._lock:
            self.cpu_seconds += cpu_seconds


def after_fork(action: Callable[[], None]) -> None:
    """Run `action` in forked children, which inherit our state but not our threads."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


overhead = Overhead()
after_fork(overhead.reset)


class Clock:
    now: Callable[[], float] = staticmethod(time.perf_counter)
    sleep: Callable[[float], None] = staticmethod(time.sleep)

    def spawn(self, task: Task, delay: float = 0.0) -> Callable[[], None]:
        """Repeat `task` in the background. Returns a function that stops it."""
        stopped = threading.Event()

        def run() -> None:
            charged = 0.0
            wait: float | None = delay
            while wait is not None and not stopped.wait(wait):
                wait = task()
                used = time.thread_time()
                overhead.add(used - charged)
                charged = used

        thread = threading.Thread(target=run, name="pytest-energy", daemon=True)
        thread.start()

        def stop() -> None:
            stopped.set()
            thread.join(timeout=2)

        return stop


class Ticker:
    """Runs a task while anyone holds it.

    It lingers for a second after the last release, so that back-to-back windows don't each pay
    for starting a thread.
    """

    def __init__(self, clock: Clock, task: Callable[[], float], first_delay: float) -> None:
        self._clock = clock
        self._task = task
        self._first_delay = first_delay
        self._lock = threading.Lock()
        self._holders = 0
        self._running = False
        self._idle_since: float | None = None

    def hold(self) -> None:
        with self._lock:
            self._holders += 1
            self._idle_since = None
            if not self._running:
                self._running = True
                self._clock.spawn(self._tick, self._first_delay)

    def release(self) -> None:
        with self._lock:
            self._holders -= 1

    def _tick(self) -> float | None:
        with self._lock:
            if not self._holders:
                if self._idle_since is None:
                    self._idle_since = self._clock.now()
                elif self._clock.now() - self._idle_since > 1:
                    self._running = False
                    return None
                return self._first_delay
        return self._task()
