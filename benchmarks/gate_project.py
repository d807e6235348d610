"""Throwaway projects for `gate.py`, whose benchmarks grow by a known share."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

UNITS = 20
"""A call repeats one unit of work this often, so that 21 is 5% more work and 26 is 30% more."""

PYTHON = """
import functools, hashlib, json, re

@functools.cache
def words(size):
    return [f"{i * 7919 % 613:x}" for i in range(size)]

def count(size):
    counts = {}
    for i in range(size):
        word = f"{i * 7919 % 613:x}"
        counts[word] = counts.get(word, 0) + 1
    return sorted(counts.items())

def parse(size):
    return json.loads(json.dumps([{"word": word} for word in words(size)]))

def search(size):
    return re.findall(r"[a-f]+\\d", " ".join(words(size)))

def order(size):
    return sorted(words(size), key=lambda word: (len(word), word))

def digest(size):
    return hashlib.sha256(b"x" * 100 * size).digest()

KINDS = [count, parse, search, order, digest]
"""
TORCH = """
import functools, torch
torch.set_num_threads(1)
layer = torch.nn.Conv2d(32, 32, 3, padding=1).requires_grad_(False)
batch = functools.cache(lambda size: torch.randn(1, 32, 16, max(1, size // 16)))
KINDS = [lambda size: layer(batch(size)).relu()]
"""
WORKLOADS = {"python": PYTHON, "torch": TORCH}
CALIBRATION = f"""
import json, statistics, timeit
sizes = []
for index, wanted in enumerate(SECONDS):
    unit, size = KINDS[index % len(KINDS)], round(1e5 * wanted)
    for _ in range(3):
        seconds = statistics.median(timeit.repeat(lambda: unit(size), number={UNITS}, repeat=5))
        size = max(1, round(size * wanted / seconds))
    sizes.append(size)
print(json.dumps(sizes))
"""
CALL = """
import time

def call(index):
    unit, size = KINDS[index % len(KINDS)], SIZES[index]
    for _ in range(UNITS[index]):
        unit(size)
    if WAITS[index]:
        time.sleep(WAITS[index])
    if index in ENDINGS:
        ENDINGS[index](unit, size)

def finish(unit, size):
    for _ in range({further_units}):
        unit(size)

ENDINGS = dict.fromkeys(FEW, finish)
"""
TESTS = """
import pytest, work

@pytest.mark.parametrize("index", range(len(work.SIZES)))
def test_call(FIXTURE, index):
    FIXTURE(work.call, index)
"""
TICKS = """
from pytest_energy.runtime.system import time
for name in ("process_time", "thread_time"):
    setattr(time, name, lambda real=getattr(time, name): real() // TICK * TICK)
"""
HOG = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.02, 0.6)
    while time.monotonic() < end:
        sorted(random.random() for _ in range(20_000))
    time.sleep(random.uniform(0.02, 0.6))
"""


@contextmanager
def hogs(count: int) -> Iterator[None]:
    started = [subprocess.Popen([sys.executable, "-c", HOG]) for _ in range(count)]
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.wait()


class Project:
    """One benchmark for each of the `seconds`. `code` holds another pytest-energy to run."""

    def __init__(
        self, folder: Path, workload: str, seconds: list[float], code: Path | None
    ) -> None:
        self.folder, self.source, self.code = folder, WORKLOADS[workload], code
        self.seconds, self.seconds_spent, self.peak_bytes = seconds, 0.0, 0
        folder.mkdir()
        calibration = f"{self.source}\nSECONDS = {seconds}\n{CALIBRATION}"
        self.sizes = json.loads(self.run(sys.executable, "-c", calibration))
        (folder / "pytest.ini").write_text("[pytest]\n")
        for fixture in ("energy", "benchmark"):
            (folder / f"test_{fixture}.py").write_text(TESTS.replace("FIXTURE", fixture))
        self.edit(0)
        self.run("git", "init", "-q")
        self._commit()

    def _commit(self) -> None:
        self.run("git", "add", ".")
        self.run("git", "-c", "user.name=x", "-c", "user.email=x@example.com", "commit", "-m", "x")

    def coarsen_the_clock(self, tick: float) -> None:
        (self.folder / "conftest.py").write_text(TICKS.replace("TICK", repr(tick)))
        self._commit()

    def run(self, *command: str) -> str:
        # An edit within a second that keeps the file's size would otherwise meet stale bytecode.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if self.code:
            environment["PYTHONPATH"] = str(self.code)
        start = time.perf_counter()
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(
                command, cwd=self.folder, env=environment, stdout=output, stderr=output
            )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            output.seek(0)
            text = output.read()
        self.seconds_spent += time.perf_counter() - start
        self.peak_bytes = max(self.peak_bytes, usage.ru_maxrss * 1024)
        if process.returncode > 1:
            sys.exit(text)
        return text

    def edit(self, growth: float, by_waiting: bool = False, place: str | None = None) -> list[bool]:
        """Make benchmarks work or wait that much longer, and tell which. Without a place, undo it.

        An edit to the `constants` reaches all, and slows a random half. One to a `function`
        reaches and slows the five that run it. One to the `docs` reaches none.
        """
        count = len(self.sizes)
        few = set(range(count // 10, count, max(1, count // 5 + 1)))
        half = set(random.sample(range(count), (count + 1) // 2) if place == "constants" else ())
        more = [growth if index in half else 0 for index in range(count)]
        units = [UNITS if by_waiting else round(UNITS * (1 + share)) for share in more]
        waits = [
            s * share if by_waiting else 0 for s, share in zip(self.seconds, more, strict=True)
        ]
        constants = self.sizes, units, waits, few, place == "constants"
        call = CALL.format(further_units=round(UNITS * growth) if place == "function" else 0)
        text = f"{self.source}\nSIZES, UNITS, WAITS, FEW, IS_EDITED = {constants}\n{call}"
        (self.folder / "work.py").write_text(text)
        (self.folder / "README.md").write_text("Edited" if place == "docs" else "Work")
        slower = few if place == "function" else half
        return [bool(growth) and index in slower for index in range(count)]

    def _pytest(self, fixture: str, *arguments: str) -> None:
        self.run(sys.executable, "-m", "pytest", "-p", fixture, f"test_{fixture}.py", *arguments)

    def verdicts(self, *arguments: str) -> list[str]:
        """A test that failed without having regressed is `red`."""
        self._pytest("energy", "--energy-report=out.json", *arguments)
        results = json.loads((self.folder / "out.json").read_text())["results"]
        return [
            "red" if r["outcome"] == "failed" and r["verdict"] != "regressed" else r["verdict"]
            for r in sorted(results, key=lambda r: r["params"]["index"])
        ]

    def move_baseline(self) -> None:
        """As if it had been saved on another model of processor."""
        data = json.loads((self.folder / "base.json").read_text())
        (machine,) = data["machines"].values()
        data["machines"] = {"other": {**machine, "cpu": "Another CPU"}}
        data["results"] = [{**result, "machine": "other"} for result in data["results"]]
        (self.folder / "base.json").write_text(json.dumps(data))

    def peer_medians(self) -> list[float]:
        self._pytest("benchmark", "--benchmark-json=peer.json")
        results = json.loads((self.folder / "peer.json").read_text())["benchmarks"]
        return [result["stats"]["median"] for result in results]
