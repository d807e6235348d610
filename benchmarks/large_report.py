"""The time and size of each report for many results, one in a hundred of which regressed.

python benchmarks/large_report.py FOLDER [RESULTS]
"""

import random
import sys
import time
from dataclasses import replace
from pathlib import Path

from pytest_energy import measure
from pytest_energy.reports.formats import write_report
from pytest_energy.reports.history import merge_runs
from pytest_energy.reports.terminal import summary
from pytest_energy.results.checks import Check, Verdict
from pytest_energy.results.file import Results
from pytest_energy.results.metrics import BUILT_IN, SECONDS
from pytest_energy.results.record import Record


def made_up(count: int) -> Results:
    chance, records = random.Random(0), []
    with measure() as figures:
        sum(range(10**5))
    for index in range(count):
        old, slower = 10 ** chance.uniform(-5, 0), index % 100 == 99
        ratio = 1.08 * chance.paretovariate(2) if slower else chance.gauss(1, 0.005)
        verdict: Verdict = "regressed" if slower else "pass"
        checks = {
            "joules": Check(verdict, old, old * ratio, ratio / 1.02, ratio * 1.02, 0.05),
            "seconds": Check(verdict, old, old * ratio, ratio / 1.02, ratio * 1.02, 0.05),
            "peak_memory": Check("pass", 4096, chance.randrange(10**5), tolerance=0.05),
        }
        name = f"tests/test_module_{index // 500}.py::test_case[size-{index}]"
        own = replace(figures, joules=old * ratio, uncertainty=old / 50)
        records.append(
            Record(name, "machine", own, checks=checks, metrics=BUILT_IN | {SECONDS.name: SECONDS})
        )
    return Results({"machine": {}}, tuple(records))


def main(folder: str, count: str = "20000") -> None:
    results = made_up(int(count))
    for suffix in (".html", ".md", ".csv"):
        path, start = Path(folder, f"report{suffix}"), time.process_time()
        write_report(results, path)
        print(
            f"{suffix}: {path.stat().st_size / 1e6:.1f} MB in {time.process_time() - start:.1f} s"
        )
    start = time.process_time()
    lines = sum(1 for _ in summary(results))
    print(f"terminal: {lines:,} lines in {time.process_time() - start:.1f} s")
    start = time.process_time()
    merge_runs([results, results])
    print(f"merging two runs: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
