"""The size of the HTML page for many results, one in a hundred of which regressed.

python benchmarks/large_report.py PAGE.html [RESULTS]
"""

import random
import sys
import time
from dataclasses import replace
from pathlib import Path

from pytest_energy import measure
from pytest_energy.reports.formats import write_report
from pytest_energy.results.checks import Check
from pytest_energy.results.file import Results
from pytest_energy.results.record import Record


def made_up(count: int) -> Results:
    chance, records = random.Random(0), []
    with measure() as figures:
        sum(range(10**5))
    for index in range(count):
        old, slower = 10 ** chance.uniform(-5, 0), index % 100 == 99
        ratio = 1.08 * chance.paretovariate(2) if slower else chance.gauss(1, 0.005)
        verdict = "regressed" if slower else "pass"
        checks = {
            "joules": Check(verdict, old, old * ratio, ratio / 1.02, ratio * 1.02, 0.05),
            "peak_memory": Check("pass", 4096, chance.randrange(10**5), tolerance=0.05),
        }
        name = f"tests/test_module_{index // 500}.py::test_case[size-{index}]"
        own = replace(figures, joules=old * ratio, uncertainty=old / 50)
        records.append(Record(name, "machine", own, checks=checks))
    return Results({"machine": {}}, tuple(records))


def main(page: str, count: str = "100000") -> None:
    results, start = made_up(int(count)), time.perf_counter()
    write_report(results, Path(page))
    print(f"{Path(page).stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
