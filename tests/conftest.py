import contextlib
import json
import os
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from simulators import Powercap, VirtualClock, nvml_driver

from pytest_energy import close_sources
from pytest_energy.sources.pool import SourcePool

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "GITHUB_STEP_SUMMARY"):
        monkeypatch.delenv(name, raising=False)
    if "torch" in sys.modules:  # workers whose threads spin against each other crawl
        sys.modules["torch"].set_num_threads(1)
    yield
    close_sources()


@pytest.fixture
def powercap(tmp_path):
    return Powercap(tmp_path / "powercap")


@pytest.fixture
def clock(monkeypatch):
    for module in ("sensors", "estimate"):  # virtual time does not wait for a real clock's ticks
        monkeypatch.setattr(f"pytest_energy.sources.{module}.tick_seconds", lambda: 1e-6)
    return VirtualClock(10.037)


@pytest.fixture
def gpu_sensors(clock):
    """Opens a meter on simulated cards, in virtual time."""
    with contextlib.ExitStack() as stack:

        def open_sensors(*cards, sources="nvml"):
            stack.enter_context(nvml_driver(list(cards)))
            return SourcePool(clock).sensors(sources)

        yield open_sensors


class Project:
    """A user's project on a machine whose only sensor moves when a test calls `spend(joules)`."""

    def __init__(self, pytester, powercap):
        self.pytester, self.path = pytester, pytester.path
        self.powercap = powercap.zone("intel-rapl:0", "package-0", wrap=1e12)  # it never wraps
        self.write(
            "load.py",
            f"""
            import sys

            # No fake file system replaces these.
            posix = __import__("nt" if sys.platform == "win32" else "posix")
            counter = posix.open({str(powercap.path("intel-rapl:0") / "energy_uj")!r}, posix.O_RDWR)

            def spend(joules):
                posix.lseek(counter, 0, 0)
                value = int(posix.read(counter, 32)) + round(joules * 1e6)
                posix.lseek(counter, 0, 0)
                posix.write(counter, b"%020d" % value)

            def hold(megabytes):
                return len(b"x" * (megabytes * 10**6))

            # The simulated machine keeps its pace and is never crowded, whatever the real one does.
            if "pytest_energy.plugin.measurer" in sys.modules:
                from pytest_energy.instruments import pace

                def steady(self, rounds, summarize=pace.Pace.summarize):
                    seen = summarize(self, rounds)
                    if b"REAL_PACE" not in posix.environ:
                        seen.values["pace"] |= dict(seconds=dict(interpreter=1, zlib=1), crowding=0)
                    return seen
                pace.Pace.summarize = steady
            """,
        )
        self.ini()

    def ini(self, *lines):
        settings = [f"energy_sources = {self.powercap.source}", "energy_min_time = 0.02", *lines]
        self.write("pytest.ini", "\n".join(["[pytest]", *settings]))

    def write(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(textwrap.dedent(text), "utf-8")

    def tests(self, text, name="test_it.py"):
        self.write(name, "import pytest\nfrom load import hold, spend\n" + textwrap.dedent(text))

    def run(self, *arguments, plugins=()):
        loaded = [option for name in ("energy", *plugins) for option in ("-p", name)]
        return self.pytester.runpytest_subprocess(*loaded, *arguments, timeout=120)

    def results(self, name="out.json"):
        return json.loads((self.path / name).read_bytes())["results"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages that the project's runs see."""
    (tmp_path / "site-packages").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"), prepend=os.pathsep)
    return tmp_path / "site-packages"


@pytest.fixture
def project(pytester, powercap, monkeypatch):
    # Loading every installed plugin would triple the time of each run.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_PLUGINS", "mighty_processor")
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")  # as pytester reads it
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    return Project(pytester, powercap)


@pytest.fixture
def spend(powercap):
    """Moves the counter of `powercap`'s one processor by that many joules."""
    return powercap.zone("intel-rapl:0", "package-0").add
