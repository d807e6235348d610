"""Time and background work, behind one object that tests can replace."""

from collections.abc import Callable

from .system import thread, time

Task = Callable[[], float | None]
"""One step of background work. It returns the seconds until its next step, or None to end."""

_RETRY_SECONDS = 0.05
_LINGER_SECONDS = 1.0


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

    def charge(self, since: float) -> float:
        """Count this thread's CPU time as our own, from an earlier `thread_time()` to now."""
        used = time.thread_time()
        self.own_seconds += used - since
        return used

    def spawn(self, task: Task, delay: float = 0.0) -> Callable[[], None]:
        """Repeat `task` in a thread that `threading` does not list. Gives a function to stop it."""
        wanted, running = thread.allocate_lock(), thread.allocate_lock()

        def run() -> None:
            charged = 0.0
            wait: float | None = delay
            while wait is not None and not wanted.acquire(timeout=wait):
                try:
                    for urgent in self.on_waking:
                        urgent()
                    wait = task()
                except Exception:  # what could not be read is marked unknown where it is read
                    wait = _RETRY_SECONDS
                charged = self.charge(charged)
            running.release()

        def stop() -> None:
            if wanted.locked():
                wanted.release()
                running.acquire(timeout=2)

        wanted.acquire()
        running.acquire()
        thread.start_new_thread(run, ())
        return stop


class Ticker:
    """Runs a task while anyone holds it, and a little longer: a new thread costs a window time."""

    def __init__(self, clock: Clock, task: Callable[[], float], first_delay: float) -> None:
        self._clock, self._task, self._first_delay = clock, task, first_delay
        self._lock = thread.RLock()
        self._holders = 0
        self._running = False
        self._held_at = 0.0

    def hold(self) -> None:
        with self._lock:
            self._holders += 1
            if not self._running:
                self._clock.spawn(self._tick, self._first_delay)
                self._running = True

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            self._held_at = self._clock.now()

    def _tick(self) -> float | None:
        with self._lock:
            if not self._holders:
                self._running = self._clock.now() - self._held_at < _LINGER_SECONDS
                return self._first_delay if self._running else None
        return self._task()
