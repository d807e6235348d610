"""The estimate beside RAPL's joules, on published measurements of real programs.

    python benchmarks/estimate.py FOLDER

FOLDER holds CSV files with the columns machine, workload (as VARIANT/TASK), cpu_seconds,
wall_seconds and joules. docs/performance.md says where they come from. A pair is one task done in
two ways on one machine. The winner is the one that `compare()` names for the two.
"""

import csv
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

from pytest_energy import Benchmark, Comparison, Reading
from pytest_energy.sources.estimate import BY_CPU_TIME, dedicated
from pytest_energy.sources.processor import Processor
from pytest_energy.sources.terms import Run, Terms, fit

CPUS = {"osmium": 128, "osmium-no-turbo": 128, "obelix": 16, "nuc": 8, "laptop": 8,
        "vu-frames": 32, "vu-nuc": 12, "vu-server": 4}  # fmt: skip
UNNAMED = Processor("")
"""The data names no processors."""
CLEAR = 1.05
"""Closer true energies have no winner to get wrong."""

Tasks = dict[tuple[str, str], list[Run]]


def read(folder: Path) -> Tasks:
    tasks: Tasks = defaultdict(list)
    for path in sorted(folder.glob("*.csv")):
        for row in csv.DictReader(path.read_text().splitlines()):
            if row["workload"] != "idle":
                run = Run(*(float(row[key]) for key in ("wall_seconds", "cpu_seconds", "joules")))
                tasks[row["machine"], row["workload"].partition("/")[2]].append(run)
    return tasks


def as_benchmark(run: Run, terms: Terms, source: str) -> Benchmark[None]:
    """As if each round had repeated the published median."""
    joules = terms.joules(run.seconds, run.cpu_seconds)
    return Benchmark(
        name=None, seconds=run.seconds, cpu_seconds=run.cpu_seconds, joules=joules, uncertainty=0,
        provenance="estimated", domains={"cpu": Reading(joules, 0, "estimated", source)}, rounds=5,
        calls=5, value=None, round_joules=[joules] * 5, round_seconds=[run.seconds] * 5,
    )  # fmt: skip


def score(title: str, tasks: Tasks, source: str, terms_of: Callable[[str, str], Terms]) -> None:
    errors, pairs, judged, wrong = [], 0, 0, 0
    for (machine, task), runs in tasks.items():
        guesses = [as_benchmark(run, terms_of(machine, task), source) for run in runs]
        errors += [abs(math.log(g.joules / r.joules)) for g, r in zip(guesses, runs, strict=True)]
        for (a, guess_a), (b, guess_b) in combinations(zip(runs, guesses, strict=True), 2):
            if not 1 / CLEAR <= a.joules / b.joules <= CLEAR:
                winner = Comparison({"a": guess_a, "b": guess_b}).winner
                pairs, judged = pairs + 1, judged + bool(winner)
                wrong += winner == ("b" if a.joules < b.joules else "a")
    median, worse = statistics.median(errors), statistics.quantiles(errors, n=10)[-1]
    print(
        f"{title:28} wrong winner {wrong / judged:5.1%}, not judged {1 - judged / pairs:5.1%} of "
        f"{pairs}; joules off by {math.exp(median):.2f}× (90th percentile {math.exp(worse):.2f}×)"
    )


def main(folder: str) -> None:
    tasks = read(Path(folder))
    print(f"{sum(map(len, tasks.values()))} workloads")

    def by_cpu_time(machine: str, task: str) -> Terms:
        return Terms(0, UNNAMED.busy_watts)

    def calibrated(machine: str, task: str) -> Terms:
        others = [runs for key, runs in tasks.items() if key[0] == machine and key[1] != task]
        return fit([run for runs in others for run in runs])

    score("CPU time, never withdrawn", tasks, "another", by_cpu_time)
    score("estimate", tasks, BY_CPU_TIME, by_cpu_time)
    score("estimate:dedicated", tasks, "dedicated", lambda m, _: dedicated(UNNAMED, CPUS[m]))
    score("estimate:FILE, task left out", tasks, "calibrated", calibrated)


if __name__ == "__main__":
    main(*sys.argv[1:])
