"""How often the gate is right on this machine, beside its release's and pytest-benchmark's.

    pip install -e . torch pytest-benchmark
    python benchmarks/gate.py

A trial is one benchmark of a 10 ms call that is judged with default settings. Each pytest run holds
five unchanged benchmarks and five that do more work, in random order. Runs go round four
conditions: pure Python or torch on one thread, on an idle machine or beside a bursty CPU hog.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import release

EACH = 5
UNITS = 20
"""A call repeats one unit of work this often, so that 22 is 10% more work and 26 is 30% more."""

WORKLOADS = {
    "python": """
def unit(size):
    counts = {}
    for i in range(size):
        word = f"{i * 7919 % 613:x}"
        counts[word] = counts.get(word, 0) + 1
    return sorted(counts.items())
""",
    "torch": """
import functools, torch
torch.set_num_threads(1)
layer = torch.nn.Conv2d(32, 32, 3, padding=1).requires_grad_(False)
batch = functools.cache(lambda size: torch.randn(1, 32, 16, max(1, size // 16)))
def unit(size):
    return layer(batch(size)).relu()
""",
}
CALIBRATION = f"""
import statistics, timeit
size = 1024
for _ in range(3):
    seconds = statistics.median(timeit.repeat(lambda: unit(size), number={UNITS}, repeat=15))
    size = round(size * 0.01 / seconds)
print(size)
"""
TESTS = f"""
import pytest, work

@pytest.mark.parametrize("index", range({2 * EACH}))
def test_call(FIXTURE, index):
    FIXTURE(work.call, work.UNITS[index])
"""
HOG = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.02, 0.6)
    while time.monotonic() < end:
        sorted(random.random() for _ in range(20_000))
    time.sleep(random.uniform(0.02, 0.6))
"""

Trial = tuple[bool, str, float | None]
"""Whether the code does more work, the verdict, and the seconds that it took to reach."""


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
    def __init__(self, folder: Path, workload: str, code: Path | None = None) -> None:
        """`code` holds a pytest-energy to run in place of the installed one."""
        self.folder, self.source, self.code = folder, WORKLOADS[workload], code
        self.peer_medians: list[float] = []
        folder.mkdir()
        self.size = int(self.run(sys.executable, "-c", self.source + CALIBRATION))
        (folder / "pytest.ini").write_text("[pytest]\n")
        for fixture in ("energy", "benchmark"):
            (folder / f"test_{fixture}.py").write_text(TESTS.replace("FIXTURE", fixture))
        self.edit(0)
        self.run("git", "init", "-q")
        self.run("git", "add", ".")
        self.run("git", "-c", "user.name=x", "-c", "user.email=x@example.com", "commit", "-m", "x")

    def run(self, *command: str) -> str:
        # An edit within a second that keeps the file's size would otherwise meet stale bytecode.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        if self.code:
            environment["PYTHONPATH"] = str(self.code)
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )
        if done.returncode > 1:
            sys.exit(done.stdout + done.stderr)
        return done.stdout

    def pytest(self, fixture: str, *arguments: str) -> str:
        return self.run(
            sys.executable, "-m", "pytest", "-p", fixture, f"test_{fixture}.py", *arguments
        )

    def edit(self, growth: float) -> list[bool]:
        slower = random.sample([True, False] * EACH, 2 * EACH)
        units = [round(UNITS * (1 + growth * chosen)) for chosen in slower]
        call = f"def call(units):\n    for _ in range(units):\n        unit({self.size})\n"
        (self.folder / "work.py").write_text(f"{self.source}\nUNITS = {units}\n{call}")
        return slower

    def verdicts(self, *arguments: str) -> tuple[list[str], str]:
        output = self.pytest("energy", "--energy-report=out.json", *arguments)
        results = json.loads((self.folder / "out.json").read_text())["results"]
        return [r["verdict"] for r in sorted(results, key=lambda r: r["params"]["index"])], output

    def against(self) -> list[Trial]:
        slower = self.edit(0.1)
        verdicts, output = self.verdicts("--energy-against=HEAD", "-v")
        seconds = map(float, re.findall(r"pairs in ([\d.]+) s", output))
        return list(zip(slower, verdicts, seconds, strict=True))

    def baseline(self) -> list[Trial]:
        self.edit(0)
        (self.folder / "base.json").unlink(missing_ok=True)
        self.pytest("energy", "--energy-save=base.json")
        slower = self.edit(0.3)
        verdicts, _ = self.verdicts("--energy-baseline=base.json")
        return [(s, verdict, None) for s, verdict in zip(slower, verdicts, strict=True)]

    def peer(self) -> list[Trial]:
        """The rule of `--benchmark-compare-fail=median:5%`, against the run before."""
        saved, slower = self.peer_medians, self.edit(0.1)
        self.pytest("benchmark", "--benchmark-json=peer.json")
        results = json.loads((self.folder / "peer.json").read_text())["benchmarks"]
        medians = [result["stats"]["median"] for result in results]
        self.peer_medians = [m for m, s in zip(medians, slower, strict=True) if not s]
        if not saved:
            return self.peer()
        return [
            (s, "regressed" if median > 1.05 * saved[index % EACH] else "pass", None)
            for index, (s, median) in enumerate(zip(slower, medians, strict=True))
        ]


GATES = {
    "against": "--energy-against, +10%",
    "baseline": "--energy-baseline, +30%",
    "released against": "the release's --energy-against, +10%",
    "released baseline": "the release's --energy-baseline, +30%",
    "peer": "pytest-benchmark, +10%",
}


def describe(trials: list[Trial]) -> str:
    same = [verdict for slower, verdict, _ in trials if not slower]
    more = [verdict for slower, verdict, _ in trials if slower]
    seconds = [s for _, _, s in trials if s is not None]
    return (
        f"false alarms {same.count('regressed')}/{len(same)}, "
        f"pass {same.count('pass')}/{len(same)}, caught {more.count('regressed')}/{len(more)}"
        + (f", median {statistics.median(seconds):.1f} s" if seconds else "")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=5, help="for each condition and gate")
    parser.add_argument("--gate", choices=GATES, action="append")
    options = parser.parse_args()
    gates = options.gate or list(GATES)
    conditions = list(product(WORKLOADS, ("idle", "hog")))
    trials: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        projects = {c: Project(Path(scratch, "-".join(c)), c[0]) for c in conditions}
        code = release.export(Path(scratch, "release"))
        released = {c: Project(Path(scratch, "+".join(c)), c[0], code) for c in conditions}
        for _, condition, gate in product(range(options.runs), conditions, gates):
            with hogs((os.cpu_count() or 1) if condition[1] == "hog" else 0):
                project = (released if "released" in gate else projects)[condition]
                found = getattr(project, gate.removeprefix("released "))()
            trials[gate, ", ".join(condition)] += found
            trials[gate, "all"] += found
            print(gate, *condition, describe(found), file=sys.stderr, flush=True)
    for gate in gates:
        print(GATES[gate])
        for name in [*map(", ".join, conditions), "all"]:
            print(f"  {name:13} {describe(trials[gate, name])}")


if __name__ == "__main__":
    main()
