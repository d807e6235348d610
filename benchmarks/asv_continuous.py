"""`asv continuous` and --energy-asv on the same planted slowdowns: their verdicts and their time.

    python benchmarks/asv_continuous.py FOLDER --files NAME... --needs PACKAGE... \
        --plant FILE:FUNCTION... [--plant ...]

FOLDER is the source of a pure Python project with an asv suite, and is only read. --files names
the suite's modules to run, and --needs the installed packages that asv's environment must have.
Each --plant is one commit, in which those functions spin for a further 20% of their own time.
An empty one changes only a comment. Both tools run with their defaults. asv's environment is made
beforehand, and it builds the project without isolation, which is its quickest way.
"""

import argparse
import ast
import json
import re
import shutil
import sys
import tempfile
import textwrap
import time
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pytest
from asv_parity import GIT, asv, asv_name, run

from pytest_energy.adapters.asv.benchmark import Benchmark
from pytest_energy.adapters.asv.suite import Suite, find_config

GROWTH, SLOWED = 0.2, 0.15
PLANT = """
import time as _time
_began = _time.perf_counter()
try:
{body}
finally:
    _more = {growth} * (_time.perf_counter() - _began)
    {action}
"""
SPIN = "_end = _time.perf_counter() + _more\n    while _time.perf_counter() < _end: pass"
NOTE = "_time.planted = getattr(_time, 'planted', 0) + _more"
_truth = {}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Notes by how much the plants would slow each benchmark's call."""

    def noting(self, call=Benchmark.call):
        time.planted, began = 0, time.perf_counter()
        call(self)
        growth = time.planted / (time.perf_counter() - began)
        values = map(repr, item.callspec.params.values()) if hasattr(item, "callspec") else ()
        _truth[item.nodeid] = f"{asv_name(item)}({', '.join(values)})".removesuffix("()"), growth
        item.config.rootpath.with_name("truth.json").write_text(json.dumps(_truth))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Benchmark, "call", noting)
        return (yield)


def plant(work, place, action):
    file, _, name = place.partition(":")
    lines, node = (work / file).read_text().splitlines(), ast.parse((work / file).read_text())
    for part in name.split("."):  # the last of that name, which comes after its overloads
        node = [each for each in node.body if getattr(each, "name", None) == part][-1]
    body = node.body[1:] if ast.get_docstring(node) else node.body
    inner = textwrap.indent("\n".join(map(ast.unparse, body)), "    ")
    text = PLANT.format(body=inner, growth=GROWTH, action=action)
    lines[body[0].lineno - 1 : node.end_lineno] = [textwrap.indent(text, " " * body[0].col_offset)]
    (work / file).write_text("\n".join([*lines, ""]))


def prepare(source, top, needs):
    shutil.copytree(source, work := top / "work", ignore=shutil.ignore_patterns(".git"))
    suite = Suite.of_config(find_config([work])).folder
    (work / ".gitignore").write_text("__pycache__\n*.egg-info\n")
    for command in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "base"]):
        run(work, *GIT, *command)
    settings = {
        "version": 1, "project": source.name.partition("-")[0], "repo": str(work),
        "branches": ["main"], "benchmark_dir": str(suite), "environment_type": "virtualenv",
        "matrix": {"req": {name: version(name) for name in needs} | {"setuptools_scm": ""}},
        "build_command": [
            "python -m pip wheel --no-deps --no-build-isolation -w {build_cache_dir} {build_dir}"
        ],
        "install_command": ["in-dir={env_dir} python -m pip install --no-deps {wheel_file}"],
    }  # fmt: skip
    (top / "asv.conf.json").write_text(json.dumps(settings))
    asv(top, "machine", "--yes")
    asv(top, "setup")
    return work, suite


def run_pytest(work, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-o", "addopts=", *arguments, "--energy-asv"]
    return run(work, *command, HOME=str(work.parent))


def compare(top, work, files, places):
    """For each tool: the benchmarks that it failed, by asv's names, and its seconds."""
    run(work, *GIT, "checkout", "-B", "change", "main")
    for place in places:
        plant(work, place, NOTE)
    run_pytest(work, *files, "-p", "asv_continuous", "--no-energy")
    truth = json.loads((top / "truth.json").read_text())
    run(work, *GIT, "checkout", ".")
    for place in places:
        plant(work, place, SPIN)
    with (work / files[0].with_name("__init__.py")).open("a") as file:
        file.write("# A comment.\n")
    run(work, *GIT, "commit", "-am", "change")

    began = time.perf_counter()
    modules = "|".join(file.stem for file in files)
    table = asv(top, "continuous", "--only-changed", f"-b^({modules})\\.", "main", "change")
    if "CHANGED" not in table:
        sys.exit(table)
    rows = re.findall(r"^\| [+!] +\|[^|]*\|[^|]*\|[^|]*\| (.*?) *\|$", table, re.MULTILINE)
    found = {"asv": (set(rows), time.perf_counter() - began)}

    began = time.perf_counter()
    done = run_pytest(work, *files, "--energy-against=main", f"--energy-report={top}/out.json")
    if done.returncode > 1:
        sys.exit(done.stdout + done.stderr)
    failed = re.findall(r"^FAILED (.*?)(?: - .*)?$", done.stdout, re.MULTILINE)
    found["pytest"] = {truth[each][0] for each in failed}, time.perf_counter() - began
    return dict(truth.values()), found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--files", nargs="+", required=True)
    parser.add_argument("--needs", nargs="*", default=[])
    parser.add_argument("--plant", nargs="*", action="append", required=True)
    options = parser.parse_args()
    totals = {"asv": Counter(), "pytest": Counter()}
    with tempfile.TemporaryDirectory() as temporary:
        work, suite = prepare(options.folder.resolve(), top := Path(temporary), options.needs)
        files = [suite.relative_to(work) / f"{name}.py" for name in options.files]
        for places in options.plant:
            growth, found = compare(top, work, files, places)
            slowed = {name for name, each in growth.items() if each >= SLOWED}
            untouched = {name for name, each in growth.items() if not each}
            print(f"{', '.join(places) or 'a comment'}: {len(growth)} benchmarks", flush=True)
            for tool, (failed, seconds) in found.items():
                counts = Counter(
                    seconds=seconds, slowed=len(slowed), found=len(slowed & failed),
                    untouched=len(untouched), false=len(untouched & failed),
                )  # fmt: skip
                totals[tool].update(counts)
                print(f"  {line(tool, counts)}")
                for name in sorted((slowed - failed) | (failed - slowed)):
                    said = "failed" if name in failed else "missed"
                    print(f"    {said} {name}, slowed by {growth[name]:.0%}", flush=True)
    print("in all", *(f"  {line(*each)}" for each in totals.items()), sep="\n")
    print(f"  pytest took {totals['pytest']['seconds'] / totals['asv']['seconds']:.2f} of the time")


def line(tool, counts):
    return (
        f"{tool:6} {counts['seconds']:4.0f} s, found {counts['found']} of {counts['slowed']}, "
        f"false alarms {counts['false']} of {counts['untouched']}"
    )


if __name__ == "__main__":
    main()
