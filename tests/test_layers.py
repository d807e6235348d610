"""The package's imports, lazy ones included, go down its layers and never in a circle."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import pytest_energy

ROOT = Path(pytest_energy.__file__).parent
LAYERS = [
    ["runtime", "text", "errors", "warning", "provenance", "stats", "figures"],
    ["logs", "profiles"],
    ["sources"],
    ["results"],
    ["instruments"],
    ["measuring", "gate", "ops"],
    ["reports", "probes", "models", "adapters", "training"],
    ["workers", "transformers", "lightning"],
    ["refs"],
    ["workloads", "study", "suite"],
    ["plugin", "cli", "github", "__main__"],
]
LEVELS = {package: level for level, packages in enumerate(LAYERS) for package in packages}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
    if path != ROOT / "__init__.py"  # it only names what users import
}


def imported_by(path):
    package = path.relative_to(ROOT.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else ()
            base = ".".join([*start, *filter(None, [node.module])])
            names = [f"{base}.{alias.name}" for alias in node.names]
        else:
            continue
        for name in names:
            top, _, name = name.partition(".")
            name = pytest_energy._MODULES.get(name, name)
            name = name if name in MODULES else name.rpartition(".")[0]
            if top == "pytest_energy" and name in MODULES:
                yield name


@pytest.fixture(scope="module")
def imports():
    return {(name, other) for name, path in MODULES.items() for other in imported_by(path)}


def layer_of(module):
    return LEVELS[module.partition(".")[0]]


def package_of(module):
    """Each workload is a package of its own. Elsewhere, a subfolder is part of its parent."""
    return ".".join(module.split(".")[: 2 if module.startswith("workloads.") else 1])


def test_no_import_goes_up_a_layer(imports):
    assert ("results.record", "results.checks") in imports
    assert (
        sorted((name, other) for name, other in imports if layer_of(other) > layer_of(name)) == []
    )


@pytest.mark.parametrize("unit_of", [str, package_of], ids=["modules", "packages"])
def test_no_import_goes_in_a_circle(imports, unit_of):
    sorter = TopologicalSorter()
    for name, other in imports:
        if unit_of(name) != unit_of(other):
            sorter.add(unit_of(name), unit_of(other))
    try:
        sorter.prepare()
    except CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])))
