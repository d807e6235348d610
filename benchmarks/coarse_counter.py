"""Accuracy on a GPU counter that moves every 100 ms, in real time, beside reading it at both ends.

Reading at both ends is Zeus's method. The cards are the tests' simulator and H200 recording.
"""

import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from simulators import Card, RecordedCard, nvml_driver, read_table

from pytest_energy import benchmark, close_sources, measure
from pytest_energy.runtime.clock import Clock

PHASES = read_table("h200-phases.csv")


class Replay(Clock):
    """Real time, counted from a chosen second of the recording."""

    def seek(self, second):
        self._offset = second - time.perf_counter()

    def now(self):
        return time.perf_counter() + self._offset


def show(title, errors, seconds=None):
    took = f", at most {max(seconds):.2f} s" if seconds else ""
    print(f"{title}: {min(errors):+.1%} to {max(errors):+.1%} in {len(errors)} runs{took}")


def steady_load(title, card, prepare, watts):
    errors, seconds = [], []
    with nvml_driver([card]):
        for run in range(8):
            prepare(run)
            start = time.perf_counter()
            result = benchmark(lambda: time.sleep(0.005), sources="nvml")
            seconds.append(time.perf_counter() - start)
            errors.append(result.joules / (watts * result.seconds) - 1)
            close_sources()
    show(title, errors, seconds)


def bursts(clock, card):
    settled, both_ends = [], []
    with nvml_driver([card]):
        for begin, end, calls in PHASES[9:17]:
            truth = calls * card.JOULES_A_CALL
            clock.seek(begin - 0.47)
            with measure(sources="nvml", settle=True) as result:
                waited = begin - clock.now()  # idle time that a live burst would not hold
                time.sleep(max(0, end - clock.now()))
            settled.append((result.joules - 126 * waited) / truth - 1)
            close_sources()
            clock.seek(begin)
            before = card.millijoules()
            clock.seek(end)
            both_ends.append((card.millijoules() - before) / 1000 / truth - 1)
    show("recorded 50 ms burst, settle=True", settled)
    show("recorded 50 ms burst, read at both ends", both_ends)


if __name__ == "__main__":
    steady_load("simulated card, 5 ms call", Card(Clock(), idle=300), lambda run: None, 300)
    replay = Replay()
    recorded = RecordedCard(replay)
    steady_load("recorded load", recorded, lambda run: replay.seek(4.2 + 1.73 * run), 689.5)
    bursts(replay, recorded)
