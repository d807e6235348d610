"""Writes the files of this folder. It must import the release, not the working tree:

PYTHONPATH=RELEASE_CHECKOUT:tests python tests/data/release-1/write.py
"""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import interface
import torch
from conftest import Project
from simulators import Powercap

from pytest_energy.workloads.conv import factorize

HERE = Path(__file__).resolve().parent

MORE_TESTS = """
    import torch

    def test_ungated():
        spend(6)

    @pytest.mark.energy(max_joules="10 J", max_memory="200 MB")
    def test_block(energy):
        energy.extra["note"] = {"layer": "fc", "kept": 0.5}
        with energy.measure("block", idle=True):
            spend(7)

    @pytest.mark.energy(max_joules=1)
    def test_over_budget(energy):
        energy(spend, 8)

    def test_compared(energy):
        energy.compare({"old": lambda: spend(2), "new": lambda: spend(1)})

    @pytest.mark.energy(max_macs=1000, relative_to={"rows": 2})
    @pytest.mark.parametrize("rows", [2, 4])
    def test_counted(energy, rows):
        x = torch.ones(rows, 5)
        energy(lambda: spend(rows) or (x @ x.T).sort())
"""
SWEEP = """
    import torch

    @pytest.mark.energy(ops=True)
    @pytest.mark.parametrize("depth", [10, 30, 70])
    @pytest.mark.parametrize("rows", [10, 20, 40])
    def test_product(energy, rows, depth):
        x = torch.ones(rows, depth)
        macs, intermediate_bytes = rows * rows * depth, rows * rows * 4
        energy(lambda: spend(0.5 + 1e-5 * macs + 1e-4 * intermediate_bytes) or (x @ x.T).relu())
"""

PACKAGES = ["", ".ops", ".models"] + [
    f".workloads.{name}" for name in ("adviser", "conv", "sparse_cp", "ttr1")
]
ALSO_DOCUMENTED = {
    "": "advise",
    ".reports.comparison": "compare_results",
    ".reports.formats": "write_report",
    ".reports.history": "merge_runs",
    ".reports.join": "average_runs join read_windows",
    ".results.file": "Results read_results",
    ".workloads.backprop": "Network Training kernel_counts min_max sample_task table_exp train",
    ".workloads.resnet": "resnet18",
}
BUILT_BY_USERS = ("Domain", "Sample", "Work", "SparseTensor", "Network")
UNDOCUMENTED = ("Measurement.figures", "Benchmark.figures", "Results.merged", "Results.unknown")
COMMANDS = ("", "doctor", "run", "compare", "report", "log", "join", "model", "advise")


def write_runs(folder):
    project = Project(SimpleNamespace(path=folder), Powercap(folder / "powercap"))

    def run(module, *options, **variables):
        command = [sys.executable, "-m", module, *options]
        return subprocess.run(command, cwd=folder, env=os.environ | variables).returncode

    def pytest(*options, **variables):
        return run("pytest", "-q", "--tb=line", "-p", "energy", *options, **variables)

    shutil.copy(HERE / "gated.py", folder / "test_it.py")
    assert pytest("--energy-save=baseline.json") == pytest("--energy-save=baseline.json") == 0
    assert pytest("--energy-resume=journal.jsonl", KILLED="1") == 9
    project.tests(MORE_TESTS, "test_more.py")
    assert pytest("--energy-baseline=baseline.json", "--energy-report=results.json") == 1
    project.tests(SWEEP, "test_sweep.py")
    assert pytest("test_sweep.py", "--energy-report=sweep.json") == 0
    assert (
        run("pytest_energy", "model", "sweep.json", "--kind=linear-calculated", "-omodel.json") == 0
    )
    for name in ("baseline.json", "journal.jsonl", "results.json", "model.json"):
        shutil.copy(folder / name, HERE)


@torch.no_grad()
def write_layers():
    torch.manual_seed(0)
    conv, batch = torch.nn.Conv2d(8, 12, 3, stride=2, padding=1), torch.randn(2, 8, 6, 6)
    states, outputs = {}, {}
    for name in ("lean-cp", "lean-tucker", "lean-tt", "tltorch-cp"):
        engine, method = name.split("-")
        layer = factorize(conv, method, 0.5, engine=engine)
        outputs[name], states[name] = layer(batch), layer.state_dict()
        torch.save(layer, HERE / f"{name}.pt")
    torch.save({"input": batch, "outputs": outputs, "states": states}, HERE / "states.pt")


def own_members(cls):
    bases = [base for base in cls.__mro__ if base.__module__.startswith("pytest_energy")]
    names = {name for base in bases for name in [*vars(base), *inspect.get_annotations(base)]}
    public = [name for name in names if name == "__call__" or not name.startswith("_")]
    return sorted(name for name in public if f"{cls.__name__}.{name}" not in UNDOCUMENTED)


def write_interface():
    exported = {name: interface.find(f"pytest_energy{name}").__all__ for name in PACKAGES}
    documented = {name: text.split() for name, text in ALSO_DOCUMENTED.items()}
    paths = [
        f"pytest_energy{module}:{name}"
        for module, names in [*exported.items(), *documented.items()]
        for name in names
    ]
    arguments, members = {}, {}
    for path in paths:
        found = interface.find(path)
        if inspect.isfunction(found) or path.endswith((":measure", *BUILT_BY_USERS)):
            arguments[path] = interface.arguments(found)
        if inspect.isclass(found) and not path.endswith(":measure"):
            members[path] = own_members(found)
            for name in members[path]:
                if inspect.isroutine(method := getattr(found, name, None)):
                    arguments[f"{path}.{name}"] = interface.arguments(method)
    options, ini_keys = interface.pytest_options_and_ini_keys()
    data = {
        "names": paths,
        "exported": {f"pytest_energy{module}": names for module, names in exported.items()},
        "arguments": arguments,
        "members": members,
        "pytest options": options,
        "ini keys": ini_keys,
        "commands": {command: interface.command_options(command) for command in COMMANDS},
    }
    text = json.dumps(data, indent=1)
    one_line_lists = re.sub(r"\n   (?=\".*\",?\n(?:   |  \]))|\n  (?=\])", " ", text)
    (HERE / "interface.json").write_text(one_line_lists + "\n")


if __name__ == "__main__":
    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        write_runs(Path(scratch))
    write_layers()
    write_interface()
