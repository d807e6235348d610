"""What makes the suite's results comparable between runs: stable ids, threads and counts."""

import gc
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_energy import EnergyFixture
from pytest_energy.instruments.memory import old_objects_set_aside
from pytest_energy.probes.parameters import PUBLIC
from pytest_energy.suite._smoke import in_smoke_profile

if TYPE_CHECKING:
    from pytest_energy.suite._beside import Beside

_SUITE = Path(__file__).resolve().parent


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "study: Breen's study, quickly; runs only if -m names it")
    config.addinivalue_line("markers", "study_full: the same at the thesis's sizes")
    config.addinivalue_line("markers", "smoke: about a minute of the study, with every figure")


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    wanted = re.search(r"(?<!not )\b(study|smoke)", config.getoption("markexpr"))
    return True if collection_path.name == "test_study.py" and not wanted else None


def pytest_itemcollected(item: pytest.Item) -> None:
    # A baseline is keyed by node id, and pytest derives that from the path to the rootdir: it may
    # start with ".venv/lib/python3.11/site-packages", or have no path at all.
    path = item.path.resolve()
    if not path.is_relative_to(_SUITE):
        return
    item.stash[PUBLIC] = True
    if in_smoke_profile(item):
        item.add_marker("smoke")
    file = f"pytest_energy/suite/{path.relative_to(_SUITE).as_posix()}"
    # pytest has no public way to set an id. It keeps a dataclass in 9.2, and a string before.
    node: Any = item
    if hasattr(node, "_id"):
        node._id = replace(node._id, path=file)
    else:
        node._nodeid = f"{file}::{item.nodeid.partition('::')[2]}"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "threads" not in metafunc.fixturenames or not os.environ.get("OMP_NUM_THREADS"):
        return
    import torch

    # The count goes into the id, so that it is never gated against a figure for another count.
    count = torch.get_num_threads()
    if count != 1:
        metafunc.parametrize("threads", [count], ids=[f"{count}threads"], indirect=True)


@pytest.fixture(scope="module")
def _frozen_until_the_end() -> Iterator[None]:
    with old_objects_set_aside():
        yield


@pytest.fixture(autouse=True)
def _libraries_set_aside(_frozen_until_the_end: None) -> None:
    """A benchmark collects garbage several times, which would each go through all of torch."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _einsum_from_left_to_right(monkeypatch: pytest.MonkeyPatch) -> None:
    """Where opt_einsum is installed, torch lets it reorder products, which changes the counts."""
    import torch

    monkeypatch.setattr(torch.backends.opt_einsum, "enabled", False)


@pytest.fixture
def threads(request: pytest.FixtureRequest) -> Iterator[int]:
    """Run torch on one thread, or on as many as it took from OMP_NUM_THREADS."""
    # Imported late, so that without torch it is the test module that says what to install.
    import torch

    # One by default: idle OpenMP workers spin, which adds energy that varies from run to run.
    count: int = getattr(request, "param", 1)
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    yield count
    torch.set_num_threads(previous)


@pytest.fixture
def beside(energy: EnergyFixture, request: pytest.FixtureRequest) -> "Beside":
    """The `energy` fixture, with the test's shipped reference taking turns with it."""
    from pytest_energy.suite._beside import Beside

    name = re.sub(r"\d+threads-|\[\d+threads\]", "", request.node.name)
    return Beside(energy, f"{request.path.name}::{name}")
