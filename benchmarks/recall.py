"""Whether the default gate finds every slowdown that --energy-all finds, in real projects.

    python benchmarks/recall.py FOLDER [--plants N] [--seed N] -- PYTEST_ARGUMENTS

FOLDER is an unpacked sdist with benchmarks for pytest-benchmark or CodSpeed, and is only read.
Each plant slows one benchmark by about 15%, through a random function that it runs. In turn, the
edit is to that function's body, to a constant, or to a data file that is read once and cached.
Both gates then run that benchmark and four random others.
"""

import argparse
import ast
import cProfile
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import timeit
from collections import Counter
from itertools import cycle
from pathlib import Path

from pytest_energy import Instrument, Observation, register_instrument

GROWTH, OTHERS, FEWEST_STEPS = 0.15, 4, 20
READER = """
def _planted(kept=[]):
    if not kept:
        with open(__file__ + ".txt") as file:
            kept.append(int(file.read()))
    return kept[0]
"""


class Calls(Instrument):
    """Notes how often a benchmark calls each function."""

    watches = ("own pass",)

    def start(self):
        self._profile = cProfile.Profile()
        self._profile.enable()

    def stop(self):
        self._profile.disable()
        found = (each for each in self._profile.getstats() if not isinstance(each.code, str))
        rows = [(each.code.co_filename, each.code.co_firstlineno, each.callcount) for each in found]
        with open(os.environ["CALLS"], "a") as file:
            print(json.dumps([os.environ["PYTEST_CURRENT_TEST"][:-7], rows]), file=file)
        return Observation({})


def pytest_sessionstart():
    if "CALLS" in os.environ:
        register_instrument(Calls)
    elif comparison := sys.modules.get("pytest_energy.refs.comparison"):
        comparison.RefComparison.explain = lambda *_: None  # blame takes time, and is no verdict


def results_of(work, *arguments, **variables):
    report = work.with_name("results.json")
    report.unlink(missing_ok=True)
    path = os.pathsep.join(map(str, [work / "src", work, Path(__file__).parent]))
    done = subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "--energy-benchmarks", f"--energy-report={report}",
         *arguments],
        cwd=work, env=os.environ | {"PYTHONPATH": path, **variables}, capture_output=True,
        text=True,
    )  # fmt: skip
    if done.returncode > 1:
        sys.exit(done.stdout + done.stderr)
    return {r["id"]: r for r in json.loads(report.read_bytes())["results"] if r["gated"]}


def git(work, *arguments):
    who = ["-c", "user.name=x", "-c", "user.email=x@example.com"]
    subprocess.run(["git", *who, *arguments], cwd=work, check=True, capture_output=True)


def first_statements(file):
    """By a function's first line, its first statement that is no docstring."""
    functions = (
        n for n in ast.walk(ast.parse(file.read_bytes())) if isinstance(n, ast.FunctionDef)
    )
    return {
        min(each.lineno for each in (node, *node.decorator_list)): node.body[skipped]
        for node in functions
        if node.body[(skipped := bool(ast.get_docstring(node))) :]
        and node.body[skipped].lineno > node.lineno
        and not getattr(node.body[skipped], "decorator_list", None)
    }


def places_in(work, arguments):
    """For each benchmark: the statements that it runs, and the steps that would slow it enough."""
    calls = work.with_name("calls")
    results = results_of(
        work, "-p", "recall", "--energy-min-time=0.02", *arguments, CALLS=str(calls)
    )
    step = min(timeit.repeat("for _ in range(100): pass", number=1000, repeat=5)) / 100_000
    tests, found, parsed = {work / test.partition("::")[0] for test in results}, {}, {}
    for test, rows in map(json.loads, calls.read_text().splitlines()):
        for name, line, count in rows if test in results else ():
            file, steps = Path(name), round(GROWTH * results[test]["seconds"] / count / step)
            if file.is_relative_to(work) and file.is_file() and file not in tests:
                statements = parsed.get(file) or parsed.setdefault(file, first_statements(file))
                if steps >= FEWEST_STEPS and line in statements:
                    found.setdefault(test, []).append((file, statements[line], steps))
    return list(results), found


def plant(file, lines, statement, kind, steps):
    count = {"function": steps, "constant": "_PLANTED", "data": "_planted()"}[kind]
    loop = f"{' ' * statement.col_offset}for _step in range({count}): pass\n"
    at = statement.lineno - 1
    # After the docstring and the imports from __future__, since the function may run at import.
    top = next(
        node.lineno - 1
        for node in ast.parse("".join(lines)).body
        if not isinstance(node, ast.Expr) and getattr(node, "module", None) != "__future__"
    )
    head = {"function": "", "constant": f"_PLANTED = {steps}\n", "data": READER}[kind]
    file.write_text("".join([*lines[:top], head, *lines[top:at], loop, *lines[at:]]))
    if kind == "data":
        Path(f"{file}.txt").write_text(str(steps))


def try_one(work, tests, place, kind, options):
    """Counts of what each gate found."""
    file, statement, steps = place
    lines = file.read_text().splitlines(keepends=True)
    plant(file, lines, statement, kind, 0)
    git(work, "add", "-A")
    git(work, "commit", "-m", "Room for a plant")
    plant(file, lines, statement, kind, steps)
    gate = *options, "-p", "recall", "--energy-against=HEAD", "--energy-time-budget=15", *tests
    full, default = results_of(work, "--energy-all", *gate), results_of(work, *gate)
    git(work, "reset", "--hard", "HEAD~")
    slower = {test for test in full if full[test]["verdict"] == "regressed"}
    missed = {test for test in slower if default[test]["verdict"] != "regressed"}
    for test in missed:
        ratios = (r[test]["checks"]["joules"] for r in (full, default))
        sizes = [f"{check['new'] / check['old']:.3f} {check['verdict']}" for check in ratios]
        print(f"  missed {test}: {sizes}; reached: {default[test]['reached']}", flush=True)
    return Counter({
        "plants": 1,
        "plants that --energy-all finds": tests[0] in slower,
        "of those, the default": tests[0] in slower - missed,
        "tests that --energy-all fails": len(slower),
        "of those, reached": sum(bool(default[test]["reached"]) for test in slower),
        "of those, failed by the default": len(slower - missed),
        "quick looks": sum(each["quick_look"] for each in default.values()),
    })  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--plants", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_intermixed_args()
    chance, total = random.Random(options.seed), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(options.folder, work := Path(scratch, "work").resolve())
        git(work, "init")
        git(work, "add", "-A")
        git(work, "commit", "--allow-empty", "-m", "As released")
        tests, places = places_in(work, options.arguments)
        flags = [word for word in options.arguments if not (work / word).exists()]
        for number, kind in zip(range(options.plants), cycle(["function", "constant", "data"])):
            target = chance.choice(sorted(places))
            chosen = [target, *chance.sample([test for test in tests if test != target], OTHERS)]
            total += try_one(work, chosen, chance.choice(places[target]), kind, flags)
            print(number, kind, dict(total), flush=True)


if __name__ == "__main__":
    main()
