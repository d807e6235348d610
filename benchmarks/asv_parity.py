"""Whether --energy-asv collects and runs the same benchmarks as asv, in a real project's suite.

    python benchmarks/asv_parity.py CONFIG [--sample N] [--seed N]

CONFIG is the project's asv.conf.json, and its folder is only read. The project and asv must be
installed. All of the suite is collected; with --sample, only N random cases of it are run.
"""

import argparse
import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path

import pytest

from pytest_energy.adapters.asv.suite import Suite

GIT = ["git", "-c", "user.name=x", "-c", "user.email=x@example.com"]
_cases = {}


def asv_name(item):
    """As asv calls a benchmark, without its parameters."""
    names = item.nodeid.partition("[")[0].split("::")[1:]
    name = ".".join([*item.module.__name__.split(".")[1:], *names])
    return getattr(item.function, "benchmark_name", name)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    numbers, chosen = Counter(), json.loads(os.environ["CHOSEN"])
    for item in items:
        name, case = asv_name(item), getattr(item, "callspec", None)
        values = list(map(repr, case.params.values())) if case else []
        _cases[item.nodeid] = {"case": f"{name}-{numbers[name]}", "values": values, "outcome": None}
        numbers[name] += 1
    items[:] = [item for item in items if _cases[item.nodeid]["case"] in chosen]


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        _cases[report.nodeid]["outcome"] = report.outcome


def pytest_sessionfinish():
    Path("cases.json").write_text(json.dumps(list(_cases.values())))


def run(folder, *command, **variables):
    """asv keeps its description of the machine in the home folder."""
    own = {"HOME": str(folder), "PYTHONPATH": str(Path(__file__).resolve().parent)}
    environment = os.environ | own | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def asv(folder, *arguments):
    done = run(folder, sys.executable, "-m", "asv", *arguments)
    if "Traceback" in done.stderr:  # its exit code says little
        sys.exit(done.stdout + done.stderr)
    return done.stdout


def plain(values):
    """Without addresses, and without the numbers that asv adds to values that look alike."""
    return [re.sub(r" at 0x\w+| \(\d+\)$", "", value) for value in values]


def found_by_asv(folder):
    said = asv(folder, "run", "-Eexisting", "--bench=just-discover", "--set-commit-hash=HEAD")
    if not (file := folder / "results/benchmarks.json").exists():
        sys.exit(said)
    listed = json.loads(file.read_text())
    del listed["version"]
    return {
        f"{name}-{number}": list(values)
        for name, each in listed.items()
        for number, values in enumerate(product(*each["params"]))
    }


def run_by_asv(folder, cases):
    labels = (
        case.rpartition("-")[0] + (f"({', '.join(values)})" if values else "")
        for case, values in cases.items()
    )
    chosen = [f"--bench=^{re.escape(label)}$" for label in labels]
    asv(folder, "run", "-Eexisting", "--quick", "--set-commit-hash=HEAD", *chosen)
    (file,) = folder.glob("results/*/*existing*.json")
    return {
        f"{name}-{number}": "failed" if v is None else "skipped" if math.isnan(v) else "passed"
        for name, row in json.loads(file.read_text())["results"].items()
        for number, v in enumerate(row[0] or [None] * math.prod(map(len, row[1])))
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--sample", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["PYTHONHASHSEED"] = "0"  # parameters may come from a set
    source = Suite.of_config(options.config).folder
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copytree(source, folder / source.name)
        settings = {"version": 1, "repo": ".", "branches": ["main"], "benchmark_dir": source.name}
        settings["environment_type"] = "virtualenv"
        (folder / "asv.conf.json").write_text(json.dumps(settings))
        run(folder, *GIT, "init", "-b", "main")
        run(folder, *GIT, "commit", "--allow-empty", "-m", "empty")
        asv(folder, "machine", "--yes")
        theirs = found_by_asv(folder)
        chosen = random.Random(options.seed).sample(sorted(theirs), options.sample or len(theirs))
        outcomes = run_by_asv(folder, {case: theirs[case] for case in chosen})
        pytest_run = run(
            folder, sys.executable, "-m", "pytest", "-q", "-p", "asv_parity", "--energy-asv",
            "--energy-min-time=0.01", CHOSEN=json.dumps(chosen),
        )  # fmt: skip
        ours = {each["case"]: each for each in json.loads((folder / "cases.json").read_text())}
    alike = [c for c in theirs if c in ours and plain(theirs[c]) == plain(ours[c]["values"])]
    functions = {case.rpartition("-")[0] for case in theirs}
    print(f"asv collects {len(theirs)} cases of {len(functions)} benchmarks; pytest {len(ours)}")
    print(f"{len(alike)} have the same name, position and parameters")
    for case in sorted((theirs.keys() | ours.keys()) - set(alike))[:10]:
        print(f"  {case}: {theirs.get(case)!s:.100}, {ours.get(case)!s:.200}")
    both = {case: (outcomes.get(case), ours.get(case, {}).get("outcome")) for case in chosen}
    for (a, b), count in Counter(both.values()).most_common():
        odd = [case for case in chosen if both[case] == (a, b) and a != b]
        print(f"{count} {a} under asv and {b} under pytest", *odd)
    if pytest_run.returncode:
        print(*pytest_run.stdout.splitlines()[-15:], sep="\n")


if __name__ == "__main__":
    main()
