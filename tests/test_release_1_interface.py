"""What release 1's docs showed is still there. Later versions may add to it."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

import interface
import pytest

RELEASE = json.loads((Path(__file__).parent / "data/release-1/interface.json").read_text())
HAS_TENSOR_EXTRA = all(map(find_spec, ["torch", "tensorly", "numba"]))


def find(path):
    if re.search(r"\.ops|\.workloads|:advise", path) and not HAS_TENSOR_EXTRA:
        pytest.skip("needs the [tensor] extra")
    return interface.find(path)


@pytest.mark.parametrize("package", RELEASE["exported"])
def test_exported_names(package):
    assert set(RELEASE["exported"][package]) <= set(find(package).__all__)


@pytest.mark.parametrize("path", RELEASE["names"])
def test_import_paths_and_members(path):
    found = find(path)
    if path in RELEASE["members"]:
        assert set(RELEASE["members"][path]) <= interface.members(found)


def positional(arguments):
    return [argument for argument in arguments if argument.split()[1] in interface.POSITIONAL]


@pytest.mark.parametrize("path", RELEASE["arguments"])
def test_arguments_keep_their_names_places_and_defaults(path):
    old, new = RELEASE["arguments"][path], interface.arguments(find(path))
    assert set(old) <= set(new)
    assert positional(new)[: len(positional(old))] == positional(old)
    for added in set(new) - set(old):
        name, kind, *default = added.split()
        assert default or kind in interface.VARIADIC, f"{name} is new, and has no default"


def test_pytest_options_and_ini_keys(project):
    options, ini_keys = interface.pytest_options_and_ini_keys()
    assert set(RELEASE["pytest options"]) <= set(options)
    assert set(RELEASE["ini keys"]) <= set(ini_keys)


@pytest.mark.parametrize("command", RELEASE["commands"])
def test_commands_and_their_options(command):
    assert set(RELEASE["commands"][command]) <= set(interface.command_options(command))


def test_marker_keys_and_the_fixture(project):
    project.tests("""
        @pytest.mark.energy(
            max_joules="5 J", max_memory="1 GB", tolerance="10%", rounds=6, min_time=0.1,
            relative_to={"joules": 1}, max_gpu_memory=None, max_macs=None, ops=False,
            counts_from=None,
        )
        @pytest.mark.parametrize("joules", [1, 30])
        def test_it(energy, joules):
            energy.extra["note"] = "kept"
            energy(spend, joules)
            assert energy.result.rounds == 6
    """)
    project.run("--energy-report=out.json").assert_outcomes(passed=1, failed=1)
    within, over = project.results()
    assert within["checks"]["max_memory"]["verdict"] == "pass"
    assert within["checks"]["max_joules"]["verdict"] == "pass"
    assert over["checks"]["max_joules"]["verdict"] != "pass"
    assert (over["relative_to"], over["extra"]) == ({"joules": 1}, {"note": "kept"})
