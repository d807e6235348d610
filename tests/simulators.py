"""Simulated devices whose true energy is known."""

import bisect
import contextlib
import csv
import heapq
import itertools
import os
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from pytest_energy.runtime.clock import Clock

DATA = Path(__file__).parent / "data"
RANGE_JOULES = 262_143.32885

not_on_windows = pytest.mark.skipif(os.name == "nt", reason="it needs Unix, or more than Wine has")


def burn(seconds):
    """Use that much CPU time, however busy the machine is."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        if os.name == "nt":  # under Wine, another process does the work of reading the clock
            sum(range(20_000))


def codes(result):
    return [warning.code for warning in result.warnings]


def eventually(attempt, is_good=bool):
    """Try until it is good: how long a simulator's thread takes is the machine's affair."""
    deadline = time.monotonic() + 60
    while not is_good(found := attempt()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return found


class VirtualClock(Clock):
    """Time moves only in `sleep`, which runs the background tasks that fall due."""

    def __init__(self, start=0.0):
        self.time = start
        self._tasks = []
        self._order = itertools.count()
        self._stopped = set()
        self._in_task = False

    def now(self):
        return self.time

    def sleep(self, seconds):
        end = self.time + seconds
        # A task runs beside the sleeper, so the time that it takes delays only itself.
        while not self._in_task and self._tasks and self._tasks[0][0] <= end:
            self.time, _, task = heapq.heappop(self._tasks)
            if task not in self._stopped:
                self._in_task = True
                delay = task()
                self._in_task = False
                if delay is not None:
                    heapq.heappush(self._tasks, (self.time + delay, next(self._order), task))
        self.time = end

    def keep_busy(self, seconds):
        self.sleep(seconds)

    def has_tasks(self):
        return bool(self._tasks)

    def spawn(self, task, delay=0.0):
        def own():
            return task()

        heapq.heappush(self._tasks, (self.time + delay, next(self._order), own))
        return lambda: self._stopped.add(own)


class Powercap:
    """A folder like /sys/class/powercap."""

    def __init__(self, root):
        self.root = Path(root)
        self.source = f"rapl:{root}"

    def path(self, folder):
        """Windows allows no colon in a name."""
        return self.root / (folder.replace(":", "_") if os.name == "nt" else folder)

    def zone(self, folder, name, joules=1000.0, wrap=RANGE_JOULES):
        zone = self.path(folder)
        zone.mkdir(parents=True)
        (zone / "name").write_text(f"{name}\n")
        if wrap:
            (zone / "max_energy_range_uj").write_text(f"{round(wrap * 1e6)}\n")
        (zone / "energy_uj").touch()
        self.set(folder, joules)
        return self

    def set(self, folder, joules):
        # In place and at one width, so that a reader never sees half a number.
        file = os.open(self.path(folder) / "energy_uj", os.O_WRONLY | getattr(os, "O_BINARY", 0))
        os.write(file, b"%020d\n" % round(joules * 1e6))
        os.close(file)

    def add(self, joules, folder="intel-rapl:0"):
        zone = self.path(folder)
        wrap = int((zone / "max_energy_range_uj").read_text()) / 1e6
        self.set(folder, (int((zone / "energy_uj").read_text()) / 1e6 + joules) % wrap)


class Card:
    """A GPU whose counter moves in steps, and takes 3 ms to read."""

    def __init__(self, clock, *, counter=True, model="Simulated GPU", idle=100.0, step=0.1):
        self.clock, self.has_counter, self.model = clock, counter, model
        self.idle, self.step = idle, step
        self.used_bytes = 0
        self.counter_reads = 0
        self.lost = self.not_ready = self.forbidden = self.mig = False
        self.counter_share = 1.0
        self._changes = [(clock.now() - 1, 0.0, idle)]

    def _at(self, moment):
        index = bisect.bisect(self._changes, moment, key=lambda change: change[0])
        since, joules, watts = self._changes[index - 1]
        return joules + watts * (moment - since), watts

    def draw(self, watts):
        now = self.clock.now()
        self._changes.append((now, self._at(now)[0], watts))

    def run(self, seconds, watts):
        self.draw(watts)
        self.clock.sleep(seconds)
        self.draw(self.idle)

    def millijoules(self):
        if self.lost:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        if self.not_ready:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_READY)
        if not self.has_counter:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        self.counter_reads += 1
        joules = self._at(self.clock.now() // self.step * self.step)[0]
        self.clock.sleep(0.003)
        return round(joules * 1000 * self.counter_share)

    def milliwatts(self):
        if self.lost:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return round(self._at(self.clock.now())[1] * 1000)


def read_table(name):
    with (DATA / name).open() as file:
        return [tuple(map(float, row)) for row in list(csv.reader(file))[1:]]


class RecordedCard:
    """The H200 in `data/`, at whatever second of the recording the clock shows."""

    JOULES_A_CALL = 0.01898
    model = "NVIDIA H200"
    used_bytes = 0

    def __init__(self, clock):
        self.clock = clock
        self._rows = read_table("h200-readings.csv")

    def _row(self):
        return self._rows[bisect.bisect(self._rows, self.clock.now(), key=lambda r: r[0]) - 1]

    def millijoules(self):
        value = self._row()[1]
        self.clock.sleep(0.003)
        return value

    def milliwatts(self):
        return self._row()[2]


class Replayed:
    """One domain of a file from `doctor --check -o`, as a source. Its seconds are the clock's."""

    def __init__(self, track, clock):
        self.name, self._track, self._clock = track.source, track, clock

    def open(self):
        return [self._track.domain]

    def read(self):
        values = self._track.values
        index = bisect.bisect(values, self._clock.now(), key=lambda value: value[0])
        return [(self._track.domain.name, values[max(0, index - 1)][1], None)]

    def close(self):
        pass


@contextlib.contextmanager
def nvml_driver(cards):
    """Answer the binding's calls from simulated cards. A card is its own handle."""

    def handle(index):
        if getattr(cards[index], "forbidden", False):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
        return cards[index]

    calls = {
        "nvmlDeviceGetMigMode": lambda card: [int(getattr(card, "mig", False))] * 2,
        "nvmlInit": lambda: None,
        "nvmlDeviceGetCount": lambda: len(cards),
        "nvmlDeviceGetHandleByIndex": handle,
        "nvmlDeviceGetName": lambda card: card.model,
        "nvmlDeviceGetUUID": lambda card: f"GPU-{cards.index(card):x}abc0000-1111",
        "nvmlDeviceGetPciInfo": lambda card: SimpleNamespace(
            busId=getattr(card, "bus", f"0:{cards.index(card)}")
        ),
        "nvmlDeviceGetTotalEnergyConsumption": lambda card: card.millijoules(),
        "nvmlDeviceGetPowerUsage": lambda card: card.milliwatts(),
        "nvmlDeviceGetEnforcedPowerLimit": lambda card: 700_000,
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(used=card.used_bytes),
        "nvmlDeviceGetFieldValues": lambda card, fields: [
            SimpleNamespace(nvmlReturn=0, value=SimpleNamespace(uiVal=card.milliwatts()))
        ],
    }
    originals = {name: getattr(pynvml, name) for name in calls}
    vars(pynvml).update(calls)
    try:
        yield
    finally:
        vars(pynvml).update(originals)
