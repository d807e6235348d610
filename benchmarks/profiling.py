"""A profile's error and cost, beside pyinstrument and cProfile.

    python benchmarks/profiling.py

The program has Python code, native code with and without the GIL, a second thread and sleep, in
stretches of a few milliseconds. Each function notes its own thread's CPU time, which is the truth.
The cost is the median ratio of the wall time of neighbouring runs, with and without the profiler.
"""

import contextlib
import cProfile
import hashlib
import random
import statistics
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

import pyinstrument

from pytest_energy import measure

DATA, NUMBERS = bytes(2**20), [random.random() for _ in range(20_000)]
used = Counter[str]()


def step(x: int) -> int:
    return x * x % 7


def python() -> None:
    total = 0
    for i in range(40_000):
        total += step(i)


def native() -> None:
    sorted(NUMBERS)


def native_without_gil() -> None:
    hashlib.sha256(DATA)


def in_a_thread() -> None:
    for _ in range(20):
        hashlib.md5(DATA)


def sleep() -> None:
    time.sleep(0.003)


def noted(function: Callable[[], None]) -> None:
    start = time.thread_time()
    function()
    used[function.__name__] += time.thread_time() - start


def program(repeats: int) -> None:
    for _ in range(repeats):
        (other := threading.Thread(target=noted, args=(in_a_thread,))).start()
        for function in (python, sleep, native, native_without_gil) * 10:
            noted(function)
        other.join()


@contextlib.contextmanager
def with_pyinstrument() -> Iterator[None]:
    with pyinstrument.Profiler():
        yield


def seconds(profiler: Callable[[], contextlib.AbstractContextManager[object]]) -> float:
    with profiler():
        start = time.perf_counter()
        program(2)
        return time.perf_counter() - start


def main() -> None:
    with measure(sources="estimate", profile=True) as result:
        program(40)
    found = {each.name: each.total_joules / result.joules for each in result.profile.functions}
    for name, cpu_seconds in used.items():
        print(f"{name:20} {cpu_seconds / used.total():6.1%} true, {found.get(name, 0):6.1%} found")
    profilers = {
        "pytest-energy": lambda: measure(memory=False, profile=True),
        "pyinstrument": with_pyinstrument,
        "cProfile": cProfile.Profile,
    }
    for name, profiler in profilers.items():
        count = 40 if name == "pytest-energy" else 6
        ratios = [seconds(profiler) / seconds(contextlib.nullcontext) for _ in range(count)]
        print(f"{name:20} {statistics.median(ratios):.3f} × the time")


if __name__ == "__main__":
    main()
