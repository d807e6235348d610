"""Time and background work, behind one object that tests can replace."""

import _signal  # type: ignore[import-not-found]
import sys
from collections.abc import Callable
from weakref import WeakSet

from .system import os, thread, time

Task = Callable[[], float | None]
"""One step of background work. It returns the seconds until its next step, or None to end."""

_RETRY_SECONDS = 0.05
_LINGER_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0


def start_thread(function: Callable[..., object], *arguments: object) -> None:
    """Start a thread that `threading` does not list, and that takes none of the program's signals.

    The system gives a signal to any thread that does not block it. One that the program has
    blocked, to wait for it, would otherwise kill the process through our thread.
    """
    if sys.platform == "win32":
        thread.start_new_thread(function, arguments)
        return
    crashes = {_signal.SIGSEGV, _signal.SIGBUS, _signal.SIGFPE, _signal.SIGILL}  # for faulthandler
    mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals() - crashes)
    try:
        thread.start_new_thread(function, arguments)  # it inherits the mask
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)


class _Repeater:
    """A task that a thread repeats. The thread can be ended, and another take the task up."""

    def __init__(self, clock: "Clock", task: Task, delay: float) -> None:
        self._clock, self._task = clock, task
        self._due: float | None = time.perf_counter() + delay
        self._lock = thread.RLock()
        self._end_thread: Callable[[], None] | None = None

    def resume(self) -> None:
        wanted, running, thread_ids = thread.allocate_lock(), thread.allocate_lock(), list[int]()

        def run() -> None:
            thread_ids.append(thread.get_native_id())
            _own_threads.add(thread.get_ident())
            charged = 0.0
            while (due := self._due) is not None:
                if wanted.acquire(timeout=max(0, due - time.perf_counter())):
                    break
                self._step()
                before, charged = charged, time.thread_time()
                self._clock.own_seconds += charged - before
            if self._due is None:
                _repeaters.discard(self)
            _own_threads.discard(thread.get_ident())
            running.release()

        def end() -> None:
            wanted.release()
            if running.acquire(timeout=_PATIENCE_SECONDS):
                _wait_until_gone(thread_ids[0])

        with self._lock:
            if self in _repeaters and not self._end_thread:
                wanted.acquire()
                running.acquire()
                start_thread(run)
                self._end_thread = end

    def _step(self) -> None:
        try:
            for urgent in self._clock.on_waking:
                urgent()
            wait = self._task()
        except Exception:  # what could not be read is marked unknown where it is read
            wait = _RETRY_SECONDS
        self._due = None if wait is None else time.perf_counter() + wait

    def pause(self) -> None:
        with self._lock:
            end, self._end_thread = self._end_thread, None
            if end:
                end()

    def stop(self) -> None:
        _repeaters.discard(self)
        self.pause()


def _wait_until_gone(thread_id: int) -> None:
    """The system counts a thread for a moment after its last line."""
    deadline = time.perf_counter() + _PATIENCE_SECONDS
    if sys.platform == "darwin":  # it has no list of threads to ask
        time.sleep(0.001)
    while os.access(f"/proc/self/task/{thread_id}", os.F_OK) and time.perf_counter() < deadline:
        time.sleep(20e-6)


_repeaters: set[_Repeater] = set()
_own_threads: set[int] = set()
_tickers: "WeakSet[Ticker]" = WeakSet()


def _before_fork() -> None:
    """Python warns of a fork while other threads exist, since they may hold locks."""
    for ticker in list(_tickers):
        ticker.end_if_idle()
    for repeater in list(_repeaters):
        repeater.pause()


def _after_fork() -> None:
    for repeater in list(_repeaters):
        repeater.resume()


def _forget_threads() -> None:
    _repeaters.clear()
    _own_threads.clear()
    _tickers.clear()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_forget_threads
    )


class Clock:
    """Real time and real threads, whatever the code under test has patched."""

    now: Callable[[], float] = staticmethod(time.perf_counter)
    sleep: Callable[[float], None] = staticmethod(time.sleep)
    on_waking: tuple[Task, ...] = ()
    """Each background thread does these first, since only one of them gets the GIL at once."""
    own_seconds = 0.0
    """CPU time that measuring itself has used, and that is kept out of the user's figures."""

    def keep_busy(self, seconds: float) -> None:
        """Load one CPU, and leave the GIL to the threads that read the sensors."""
        from hashlib import sha256

        end, block = self.now() + seconds, bytes(2**17)
        while self.now() < end:
            sha256(block)

    def charge(self, since: float) -> None:
        """Count this thread's CPU time as our own, from an earlier `thread_time()` to now."""
        if thread.get_ident() not in _own_threads:  # all of their time is counted already
            self.own_seconds += time.thread_time() - since

    def spawn(self, task: Task, delay: float = 0.0) -> Callable[[], None]:
        """Repeat `task` in a thread of ours, which steps aside for a fork. Gives its stop."""
        _repeaters.add(repeater := _Repeater(self, task, delay))
        repeater.resume()
        return repeater.stop


class Ticker:
    """Runs a task while anyone holds it, and a little longer: a new thread costs a window time."""

    def __init__(self, clock: Clock, task: Callable[[], float], first_delay: float) -> None:
        self._clock, self._task, self._first_delay = clock, task, first_delay
        self._lock = thread.RLock()
        self._holders = 0
        self._stop: Callable[[], None] | None = None
        self._held_at = 0.0
        _tickers.add(self)

    def hold(self) -> None:
        with self._lock:
            self._holders += 1
            self._stop = self._stop or self._clock.spawn(self._tick, self._first_delay)

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            self._held_at = self._clock.now()

    def end_if_idle(self) -> None:
        with self._lock:
            if self._holders or not (stop := self._stop):
                return
            self._stop = None
        stop()

    def _tick(self) -> float | None:
        with self._lock:
            if not self._holders:
                if self._clock.now() - self._held_at >= _LINGER_SECONDS:
                    self._stop = None
                return self._first_delay if self._stop else None
        return self._task()
