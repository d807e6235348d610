"""False alarms of `peak_allocated` and `leaked_bytes` on five real libraries, unchanged.

    python benchmarks/allocation_gates.py [RUNS]

Each run is a fresh process, judged against the one before it with no confirmation.
"""

import sys
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import real_libraries as libraries

from pytest_energy.reports.comparison import compare_results
from pytest_energy.results.file import read_results


def main(count: str = "100") -> None:
    runs = []
    with tempfile.TemporaryDirectory() as scratch:
        libraries.make(folder := Path(scratch))
        for _ in range(int(count) + 1):
            libraries.pytest(folder, "--energy-min-time=0", "--energy-report=out.json")
            runs.append(read_results(folder / "out.json"))
    judged = [r for old, new in pairwise(runs) for r in compare_results(old, new).results.records]
    for metric in ("peak_allocated", "leaked_bytes"):
        print(metric, dict(Counter(record.checks[metric].verdict for record in judged)))
        for test in sorted({record.id for record in judged}):
            values = [record.value(metric) for record in judged if record.id == test]
            print(f"  {test}: {min(values):,} to {max(values):,} B")


if __name__ == "__main__":
    main(*sys.argv[1:])
