"""How often the gate is right, and how long it takes, beside its release and pytest-benchmark.

    pip install -e . torch pytest-benchmark
    python benchmarks/gate.py [--only CASE] [--gate GATE] [--load LOAD] [--runs N]

Every case runs on an idle machine and beside a bursty CPU hog on each core, at default settings.
The gates take turns, run by run. pytest-benchmark runs on both commits, and fails a median that
grew by more than the tolerance. An unchanged test that fails is a false alarm, whatever the cause.
Unchanged means as cheap as before: a constant is edited, so that the change reaches them all.
Every second stored baseline is given another machine's key.
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import release
from gate_project import Project, hogs


@dataclass(frozen=True)
class Case:
    title: str
    seconds: list[float]
    """Of one call of each benchmark."""
    runs: int
    """For each workload and load."""
    growth: float = 0.0
    tolerance: float = 0.05
    stored: bool = False
    workloads: tuple[str, ...] = ("python",)
    tick: float = 0.0
    """Of the CPU's clock, which is replaced by one that moves only so often."""
    gates: tuple[str, ...] = ("ours", "pytest-benchmark")
    by_waiting: bool = False
    place: str = "constants"
    """Of the edit. See `Project.edit`."""


def spread_out(count: int) -> list[float]:
    """From 0.1 to 2 ms, evenly on a log scale."""
    return [1e-4 * 20 ** (index / (count - 1)) for index in range(count)]


TEN, BOTH = [0.01] * 10, ("python", "torch")
ALL = ("ours", "release", "pytest-benchmark")
OPTIONS = {"ours -n 2": ["-p", "xdist", "-n2"]}
LOADS = ("idle", "hog")
CASES = {
    "40": Case("40 unchanged benchmarks", spread_out(40), 3),
    "200": Case(
        "200 unchanged benchmarks", spread_out(200), 1, gates=("ours", *OPTIONS, "pytest-benchmark")
    ),
    "function": Case("A function that 5 of 200 run", spread_out(200), 1, 0.15, place="function"),
    "docs": Case("200 benchmarks, and the docs", spread_out(200), 1, gates=("ours",), place="docs"),
    "2000": Case(
        "A function that 5 of 2,000 run",
        spread_out(2000),
        1,
        0.15,
        gates=("ours",),
        place="function",
    ),
    "suites": Case("Suites of three unchanged benchmarks", spread_out(3), 50),
    "waits": Case("Added waits of 20%", TEN, 10, 0.2, by_waiting=True),
    "10%": Case("Slowdowns of 10%", TEN, 5, 0.1, workloads=BOTH, gates=ALL),
    "5%": Case("Slowdowns of 5%, at a tolerance of 2%", TEN, 5, 0.05, 0.02, workloads=BOTH),
    "ticks": Case(
        "Slowdowns of 10%, on Windows' clock", [0.0005] * 10, 10, 0.1, tick=1 / 64, gates=("ours",)
    ),
    "stored suites": Case(
        "Two unchanged benchmarks, stored", spread_out(2), 50, stored=True, gates=("ours",)
    ),
    "stored": Case(
        "Slowdowns of 30%, stored", TEN, 5, 0.3, 0.05, True, BOTH, gates=("ours", "release")
    ),
}


@dataclass(frozen=True)
class Run:
    unchanged: list[str]
    """Verdicts."""
    slower: list[str]
    seconds: float
    peak_bytes: int


def run_once(case: Case, gate: str, project: Project, number: int) -> Run:
    project.edit(0)
    project.seconds_spent = project.peak_bytes = 0
    edit = partial(project.edit, case.growth, case.by_waiting, case.place)
    tolerance = f"--energy-tolerance={case.tolerance:.0%}"
    if gate == "pytest-benchmark":
        before, slower = project.peer_medians(), edit()
        grown = zip(before, project.peer_medians(), strict=True)
        verdicts = ["regressed" if b > a * (1 + case.tolerance) else "pass" for a, b in grown]
    elif case.stored:
        (project.folder / "base.json").unlink(missing_ok=True)
        project.verdicts("--energy-save=base.json")
        if number % 2:
            project.move_baseline()
        slower = edit()
        verdicts = project.verdicts("--energy-baseline=base.json", tolerance)
    else:
        slower = edit()
        verdicts = project.verdicts("--energy-against=HEAD", tolerance, *OPTIONS.get(gate, ()))
    found = list(zip(slower, verdicts, strict=True))
    unchanged, changed = [v for s, v in found if not s], [v for s, v in found if s]
    return Run(unchanged, changed, project.seconds_spent, project.peak_bytes)


def describe(runs: list[Run]) -> str:
    same = [verdict for run in runs for verdict in run.unchanged]
    more = [verdict for run in runs for verdict in run.slower]
    alarms = [run.unchanged.count("regressed") + run.unchanged.count("red") for run in runs]
    return (
        f"false alarms {sum(alarms)}/{len(same)} in {sum(map(bool, alarms))}/{len(runs)} runs, "
        f"wide {same.count('inconclusive')}/{len(same)}, "
        + (f"caught {more.count('regressed')}/{len(more)}, " if more else "")
        + (f"failed uncompared {more.count('red')}, " if more else "")
        + (f"passed though slower {more.count('pass') + more.count('improved')}, " if more else "")
        + f"median {statistics.median(run.seconds for run in runs):.1f} s a run, "
        + f"{max(run.peak_bytes for run in runs) / 2**20:.0f} MiB in the largest process"
    )


def measure(case: Case, gates: list[str], loads: list[str], runs: int, scratch: Path) -> None:
    released = release.export(scratch / "release")
    projects = {
        (gate, kind): Project(
            scratch / f"{gate}-{kind}", kind, case.seconds, released if gate == "release" else None
        )
        for gate, kind in product(gates, case.workloads)
    }
    for project in projects.values() if case.tick else ():
        project.coarsen_the_clock(case.tick)
    found: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for number, load, (gate, kind) in product(range(runs), loads, projects):
        with hogs((os.cpu_count() or 1) if load == "hog" else 0):
            run = run_once(case, gate, projects[gate, kind], number)
        found[gate, load].append(run)
        print("   ", gate, kind, load, describe([run]), file=sys.stderr, flush=True)
    print(case.title)
    for gate, load in product(gates, loads):
        print(f"  {gate:16} {load:4}  {describe(found[gate, load])}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=CASES, action="append", metavar="CASE")
    parser.add_argument("--gate", choices=[*ALL, *OPTIONS], action="append")
    parser.add_argument("--load", choices=LOADS, action="append")
    parser.add_argument("--runs", type=int, help="for each workload, load and gate")
    options = parser.parse_args()
    for case in (CASES[name] for name in options.only or CASES):
        with tempfile.TemporaryDirectory() as scratch:
            gates, loads = options.gate or list(case.gates), options.load or list(LOADS)
            measure(case, gates, loads, options.runs or case.runs, Path(scratch))


if __name__ == "__main__":
    main()
