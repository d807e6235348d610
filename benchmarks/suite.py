"""How well the suite's ratio budgets work, and how long it takes beside its release.

    python benchmarks/suite.py [--parts time faults unchanged] [--runs N] [--only CONDITION]

time       The suite and the released one take turns, file by file, after a run that compiles.
faults     One run with the ten faults of suite_faults.py.
unchanged  Runs under each condition in turn. A failure is a false alarm.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import release
from gate_project import hogs
from suite_faults import FAULTS

HERE = Path(__file__).parent
FILES = ("backprop", "conv", "linear", "sparse_cp", "ttr1")
AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
CONDITIONS = {"native": {}, "avx2": AVX2, "threads": {"OMP_NUM_THREADS": "2"}, "hog": {}}


def run(folder, *options, environment=None):
    """The results with ratio budgets, the failures, and the seconds."""
    report, began = folder / "results.json", time.perf_counter()
    report.unlink(missing_ok=True)
    command = [sys.executable, "-m", "pytest", "-rfE", "--pyargs", "pytest_energy.suite", *options]
    done = subprocess.run(
        [*command, f"--energy-report={report}"],
        cwd=folder, env=os.environ | (environment or {}), capture_output=True, text=True,
    )  # fmt: skip
    seconds = time.perf_counter() - began
    if done.returncode not in (0, 1):
        sys.exit(done.stdout + done.stderr)
    results = [each for each in json.loads(report.read_bytes())["results"] if each.get("reference")]
    return results, re.findall(r"^(?:FAILED|ERROR) (\S+)", done.stdout, re.MULTILINE), seconds


def energy_ratio(result):
    share = result["reference"]["shares"]["joules"]
    return share["own"] / share["theirs"]


def beside_the_release(folder):
    sides = {"ours": {}, "release": {"PYTHONPATH": str(release.export(folder / "release"))}}
    spent = dict.fromkeys(sides, 0.0)
    for environment in sides.values():
        run(folder, "-k", "sparse_cp", "--energy-min-time=0", environment=environment)
    for file in FILES:
        for side, environment in sides.items():
            spent[side] += (
                seconds := run(folder, "-k", f"test_{file}", environment=environment)[2]
            )
            print(f"  {side} {file}: {seconds:.0f} s", flush=True)
    print(f"time: {spent['ours']:.0f} s, {spent['ours'] / spent['release']:.2f} × the release's")


def faults(folder):
    unchanged(folder, ["native"], 1)
    peaks = (folder / "results.json").rename(folder / "unchanged.json")
    environment = {"PYTHONPATH": str(HERE), "UNCHANGED_RESULTS": str(peaks)}
    results, failed, _ = run(folder, "-p", "suite_faults", environment=environment)
    for where, budget in FAULTS.items():
        hit = [each["checks"] for each in results if re.search(where, each["id"])]
        caught = sum(checks[budget]["verdict"] == "regressed" for checks in hit)
        print(f"  {where}: {caught} of {len(hit)} tests break {budget}")
    print("other failures:", [test for test in failed if not re.search("|".join(FAULTS), test)])


def unchanged(folder, conditions, runs):
    for name in islice(cycle(conditions), runs):
        with hogs((os.cpu_count() or 1) if name == "hog" else 0):
            results, failed, seconds = run(folder, environment=CONDITIONS[name])
        ratios = sorted((energy_ratio(each), each["id"].rpartition("::")[2]) for each in results)
        close = sum(each["checks"]["max_ratio"]["verdict"] == "inconclusive" for each in results)
        print(
            f"{name}: {seconds:.0f} s, {len(failed)} failed, {close} of {len(results)} too close "
            f"to call; from {ratios[0][0]:.2f}, median {ratios[len(ratios) // 2][0]:.2f}, to",
            *(f"{ratio:.2f} {test}" for ratio, test in ratios[-4:]),
            flush=True,
        )
        for each in (each for each in results if each["id"] in failed):
            print("  ", each["id"], each["reference"], flush=True)


def main():
    parts = ["time", "faults", "unchanged"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--only", choices=CONDITIONS, action="append", metavar="CONDITION")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "time" in options.parts:
            beside_the_release(Path(scratch))
        if "faults" in options.parts:
            faults(Path(scratch))
        if "unchanged" in options.parts:
            unchanged(Path(scratch), options.only or list(CONDITIONS), options.runs)


if __name__ == "__main__":
    main()
