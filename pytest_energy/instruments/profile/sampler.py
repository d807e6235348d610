"""Looking in on every thread now and then, and charging its CPU time to where it is.

A thread that waits uses no CPU time, so it is charged none.
"""

from collections import defaultdict
from random import Random
from types import CodeType, FrameType

from ...runtime.system import thread, time
from ...sources.sensors import Sensors
from ..frames import HAS_THREAD_CLOCKS, frames_and_clocks
from .stacks import codes_of, is_background, user_frame, waiting_tasks
from .switching import SHORT_MICROSECONDS, switch_interval
from .threads import Habit, Key, Place, Watched

OTHER_THREADS: Key = ()

_FINEST_SECONDS, _FINE_SAMPLES = 0.001, 50
_SWITCH_SECONDS = SHORT_MICROSECONDS / 1e6
_LONG_WAIT_SECONDS = 0.03
_MOST_STACKS, _SAMPLES_TO_SETTLE = 20_000, 30


class Sampler:
    """A background task that notes where each thread is, and what CPU time it has used.

    It runs from when it is made, every `seconds` on average, and more often at first. If it
    `follows_tasks`, an idle asyncio loop's time goes to its tasks, which costs a look at each.
    """

    def __init__(self, sensors: Sensors, seconds: float, follows_tasks: bool) -> None:
        self.cpu_seconds: dict[Key, float] = {}
        self.wall_seconds: dict[Key, float] = defaultdict(float)
        """Where the thread that made the sampler was, at work or not."""
        self.idle_seconds: dict[Key, float] = defaultdict(float)
        """The part of those in which no thread worked."""
        self.codes: dict[Key, list[CodeType]] = {OTHER_THREADS: []}
        self.samples = 0
        self.waiting_joules = self.joules = 0.0
        """The joules are those of the sensors that are quick enough to be read at each sample."""
        self._sensors, self._seconds, self._random = sensors, seconds, Random()
        self._follows_tasks = follows_tasks
        self._channels = [each for each in sensors.fine if each.provenance == "measured"]
        root, self._main = user_frame(), thread.get_ident()
        self._outer = root and root.f_back
        self._root = self._key(codes_of(root, self._outer))
        self._habits: dict[Place, Habit] = defaultdict(Habit)
        self._unwatched = Watched(0)
        frames, self._clocks = frames_and_clocks()
        self._threads = {ident: Watched(self._cpu_seconds(ident, 0)) for ident in frames}
        self._unexplained, self._process_seconds = 0.0, time.process_time()
        self._mark = sensors.start(self._channels)
        self._looked = time.perf_counter()
        self._due = self._looked + _FINEST_SECONDS
        switch_interval.take()
        self._lock = thread.allocate_lock()
        # After a long native call, a sample that comes second would find the code further on.
        sensors.clock.on_waking += (self._look_if_due,)
        self._stop = sensors.clock.spawn(self._look_if_due, _FINEST_SECONDS)

    def stop(self) -> None:
        self._stop()
        clock = self._sensors.clock
        clock.on_waking = tuple(task for task in clock.on_waking if task != self._look_if_due)
        self._lock.acquire(timeout=1)  # for good
        switch_interval.restore()
        main = self._threads[self._main]
        if HAS_THREAD_CLOCKS and thread.get_ident() == self._main:
            main.cpu_seconds += self._cpu_seconds(self._main, main.clock) - main.clock
        for each in self._threads.values():
            self._settle(each, self._root if each is main else OTHER_THREADS)
        self._settle(self._unwatched)
        self._outer = None

    def _cpu_seconds(self, ident: int, if_ended: float) -> float:
        try:
            return time.clock_gettime(self._clocks[ident]) if ident in self._clocks else if_ended
        except OSError:
            return if_ended

    def _settle(self, watched: Watched, otherwise: Key = OTHER_THREADS) -> None:
        for key, seconds in watched.settle(self._habits, otherwise).items():
            if seconds > 0:
                self.cpu_seconds[key] = self.cpu_seconds.get(key, 0) + seconds

    def _key(self, codes: list[CodeType]) -> Key:
        key = tuple(map(id, codes))
        if key not in self.codes and len(self.codes) > _MOST_STACKS:
            codes, key = codes[:1], key[:1]
        self.codes.setdefault(key, codes)  # and so no identity is used again
        return key

    def _look_if_due(self) -> float:
        if time.perf_counter() >= self._due and self._lock.acquire(blocking=False):
            try:
                self._look()
            finally:
                self._lock.release()
        return max(_FINEST_SECONDS / 10, self._due - time.perf_counter())

    def _look(self) -> None:
        now = time.perf_counter()
        frames, self._clocks = frames_and_clocks()
        seconds, self._looked = now - self._looked, now
        gil_was_free = now - self._due < _SWITCH_SECONDS
        weight = self._advance(now)
        ended = [self._threads.pop(i) for i in self._threads.keys() - frames.keys() - {self._main}]
        busy: list[Watched] = []
        explained = ours = 0.0
        for ident, frame in frames.items():
            watched = self._threads.get(ident) or self._threads.setdefault(ident, Watched(0))
            explained += (used := self._used(ident, watched, frame, seconds))
            if not used:
                continue
            if is_background(codes := codes_of(frame, self._outer)):
                ours += used
                continue
            watched.cpu_seconds += used
            watched.samples += 1
            watched.seen[self._key(codes), watched.place] += weight
            self._learn(ident, watched, used > 0.95 * seconds, gil_was_free)
            if used > 0.1 * seconds or not HAS_THREAD_CLOCKS:
                busy.append(watched)
        before, self._process_seconds = self._process_seconds, time.process_time()
        self._share_out(self._process_seconds - before - explained, ended or busy)
        for each in (*ended, *(each for each in busy if each.samples >= _SAMPLES_TO_SETTLE)):
            self._settle(each)
        idle = max(0.0, 1 - (self._process_seconds - before - ours) / seconds)
        self._note_waiting(frames.get(self._main), weight, idle)
        # Busy threads would also hand the GIL to each other at the short interval, and be slowed.
        if sum(self._habits[each.place].needs_the_gil for each in busy) > 1:
            switch_interval.restore()
        else:
            switch_interval.shorten()
        self.samples += 1

    def _advance(self, now: float) -> float:
        """Plan the next sample, and give the seconds that this one stands for.

        The plan ignores how late we are, or code that keeps us waiting would weigh more.
        """
        usual = _FINEST_SECONDS if self.samples < _FINE_SAMPLES else self._seconds
        planned = self._due
        self._due += usual * max(0, (now - planned) // usual - 10)  # after a long stall
        while self._due <= max(now, planned):
            self._due += usual * self._random.uniform(0.5, 1.5)  # not in step with any loop
        return self._due - planned

    def _used(self, ident: int, watched: Watched, frame: FrameType, seconds: float) -> float:
        """Its CPU time since the last sample."""
        place = id(frame.f_code), frame.f_lasti
        moved, watched.place = place != watched.place, place
        if HAS_THREAD_CLOCKS:
            before, watched.clock = watched.clock, self._cpu_seconds(ident, watched.clock)
            used = watched.clock - (before if before <= watched.clock else 0)  # or it is a new one
        else:  # a token amount, unless the whole process rests
            rests = time.process_time() - self._process_seconds < 0.1 * seconds
            used = 0.0 if rests or (not moved and ident != self._main) else 1e-9
        watched.still_seconds = 0 if moved or used else watched.still_seconds + seconds
        if watched.still_seconds > _LONG_WAIT_SECONDS:  # longer than any wait for the GIL
            self._habits[place].resting += 1
        return used

    def _learn(self, ident: int, watched: Watched, was_busy: bool, gil_was_free: bool) -> None:
        habit = self._habits[watched.place]
        habit.seen += 1
        if not HAS_THREAD_CLOCKS:
            return
        # We may have taken the very CPU that it ran on.
        if self._cpu_seconds(ident, 0) > watched.clock or (was_busy and gil_was_free):
            habit.running += 1
        elif gil_was_free:
            habit.resting += 1

    def _share_out(self, seconds: float, among: list[Watched]) -> None:
        """A thread's last moments, or the time of threads without Python frames, as OpenMP's."""
        self._unexplained += seconds  # the clocks are not read at one instant, so it may be below 0
        if self._unexplained > 0:
            nobody = self._unwatched if HAS_THREAD_CLOCKS else self._threads[self._main]
            for each in among or [nobody]:
                each.cpu_seconds += self._unexplained / (len(among) or 1)
            self._unexplained = 0.0

    def _note_waiting(self, caller: FrameType | None, seconds: float, idle: float) -> None:
        codes = codes_of(caller, self._outer)
        tasks = waiting_tasks(caller) if self._follows_tasks else []
        for stack in (stacks := [task + codes for task in tasks] or [codes]):
            self.wall_seconds[key := self._key(stack)] += seconds / len(stacks)
            self.idle_seconds[key] += idle * seconds / len(stacks)
        if self._channels:
            sensors = self._sensors
            start, self._mark = self._mark, sensors.start(self._channels)
            domains = sensors.between(self._channels, start, self._mark, [])[2]
            joules = sum(r.joules or 0 for name, r in domains.items() if name in sensors.counted)
            self.joules += joules
            self.waiting_joules += idle * joules
