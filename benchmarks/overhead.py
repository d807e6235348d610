"""What pytest-energy itself costs, beside its release, pyRAPL, Zeus and pytest-benchmark (Linux).

    python -m venv /tmp/peers
    /tmp/peers/bin/pip install -e . -r benchmarks/requirements.txt
    /tmp/peers/bin/python benchmarks/overhead.py

Every tool reads one simulated powercap folder (a package and its DRAM), so the figures leave out
what the kernel takes to read a real counter. Each runs in a process of its own, because Zeus
starts children, which pytest-energy would then have to follow. The tools take turns within a
round, and a ratio is the median over the rounds, with its quartiles.
"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from textwrap import indent

import psutil
import release


@dataclass(frozen=True)
class Effort:
    rounds: int
    windows_per_round: int
    pytest_starts: int
    cold_starts: int
    open_seconds: float


FULL = Effort(rounds=31, windows_per_round=2000, pytest_starts=61, cold_starts=21, open_seconds=60)
QUICK = Effort(rounds=3, windows_per_round=200, pytest_starts=3, cold_starts=3, open_seconds=2)


@dataclass(frozen=True)
class Tool:
    """Source code to run where POWERCAP names the folder. `window` has a `{body}` to fill."""

    setup: str
    window: str


def ours(memory: bool, released: bool = False, source: str = "'rapl:' + POWERCAP") -> Tool:
    return Tool(
        "sys.path.insert(0, POWERCAP + '/release')\n" * released
        + f"from pytest_energy import measure\nsources = [{source}]",
        f"with measure(sources=sources, memory={memory}) as m:\n    {{body}}\nm.joules",
    )


# pyRAPL spells its paths out inside functions. It opens the files once, in setup(), so the
# redirection costs its windows nothing.
PYRAPL = Tool(
    """
import io, pyRAPL
from unittest import mock
def moved(path): return path.replace('/sys/class/powercap', POWERCAP)
def exists(path, real=os.path.exists): return real(moved(path))
with (
    mock.patch('os.path.exists', exists),
    mock.patch('pyRAPL.device_api.open', lambda p, *a: io.open(moved(p), *a), create=True),
    mock.patch('pyRAPL.device_api.get_socket_ids', lambda: [0]),
):
    pyRAPL.setup([pyRAPL.Device.PKG, pyRAPL.Device.DRAM])
""",
    "m = pyRAPL.Measurement('window')\nm.begin()\n{body}\nm.end()",
)
ZEUS = Tool(
    """
import zeus.device.cpu.rapl
from zeus.monitor import ZeusMonitor
zeus.device.cpu.rapl.RAPL_DIR = POWERCAP + '/intel-rapl'
monitor = ZeusMonitor(gpu_indices=[], cpu_indices=[0])
""",
    "monitor.begin_window('window')\n{body}\nm = monitor.end_window('window')",
)


def child_environment() -> dict[str, str]:
    # ZEUSD_* would send Zeus to a daemon, PYTEST_* would change what starts, and without cached
    # bytecode a start-up time would be the compiler's.
    dropped = ("ZEUSD_", "PYTEST_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)}


@contextmanager
def simulated_powercap(root: Path) -> Iterator[None]:
    """Lay `root` out as sysfs does, and keep its counters rising."""
    package = root / "intel-rapl" / "intel-rapl:0"
    zones = {package: "package-0", package / "intel-rapl:0:0": "dram"}
    counters = []
    for zone, name in zones.items():
        zone.mkdir(parents=True)
        (zone / "name").write_text(f"{name}\n")
        (zone / "max_energy_range_uj").write_text("262143328850\n")
        (zone / "energy_uj").write_text(f"{10**11}\n")
        (root / zone.name).symlink_to(zone)
        counters.append(os.open(zone / "energy_uj", os.O_WRONLY))
    stop = threading.Event()

    def advance() -> None:
        start = time.monotonic()
        while not stop.wait(0.01):
            # In place and at one width, since readers keep the file open.
            for counter in counters:
                os.pwrite(counter, b"%d" % (10**11 + (time.monotonic() - start) * 20e6), 0)

    thread = threading.Thread(target=advance)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        for counter in counters:
            os.close(counter)


@contextmanager
def running(code: str, powercap: Path) -> Iterator["subprocess.Popen[str]"]:
    preamble = f"import os, sys, time\nPOWERCAP = {str(powercap)!r}\n"
    with subprocess.Popen(
        [sys.executable, "-u", "-c", preamble + code],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=powercap,
        env=child_environment(),
    ) as process:
        yield process


def answer(process: "subprocess.Popen[str]") -> float:
    assert process.stdout is not None
    for line in process.stdout:
        # Marked, because a tool may print lines of its own.
        if line.startswith("ANSWER "):
            return float(line.split()[1])
    raise SystemExit("A tool stopped before it answered; its error is above.")


def interleave(trials: dict[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Run each trial once to warm up, then once a round, in an order that rotates."""
    names = list(trials)
    for name in names:
        trials[name]()
    samples: dict[str, list[float]] = {name: [] for name in names}
    for index in range(rounds):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(trials[name]())
    return samples


def spread(values: list[float], form: str) -> str:
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def ratio(samples: dict[str, list[float]], name: str, peer: str) -> str:
    ratios = [mine / theirs for mine, theirs in zip(samples[name], samples[peer], strict=True)]
    return f"{spread(ratios, '.3f')} × {peer}"


def empty_window(powercap: Path, effort: Effort) -> None:
    tools = {
        "pyRAPL": (PYRAPL, ()),
        "release, memory=False": (ours(False, released=True), ()),
        "memory=False": (ours(False), ("release, memory=False", "pyRAPL")),
        "Zeus": (ZEUS, ()),
        "release, memory=True": (ours(True, released=True), ()),
        "memory=True": (ours(True), ("release, memory=True", "Zeus")),
    }

    def trial(process: "subprocess.Popen[str]") -> float:
        print(file=process.stdin, flush=True)
        return answer(process) / effort.windows_per_round

    with ExitStack() as stack:
        trials: dict[str, Callable[[], float]] = {}
        for name, (tool, _) in tools.items():
            code = f"""{tool.setup}
def windows():
    start = time.perf_counter()
    for _ in range({effort.windows_per_round}):
{indent(tool.window.format(body="pass"), " " * 8)}
    return time.perf_counter() - start
windows()
time.sleep({1 if tool is ZEUS else 0})  # its children import Zeus, and would slow the next trial
print('ANSWER 0')
for _ in sys.stdin:
    print('ANSWER', windows())
"""
            process = stack.enter_context(running(code, powercap))
            answer(process)
            trials[name] = partial(trial, process)
        samples = interleave(trials, effort.rounds)

    print("\nAn empty window whose joules are read (target: at most 1 × the release)")
    for name, (_, peers) in tools.items():
        beside = "; ".join(ratio(samples, name, peer) for peer in peers)
        print(f"  {name:32}{statistics.median(samples[name]) * 1e6:8.1f} µs  {beside}".rstrip())


def pytest_start(powercap: Path, effort: Effort) -> None:
    blocked = {
        "neither plugin": ["energy", "benchmark"],
        "pytest-energy": ["benchmark"],
        "pytest-benchmark": ["energy"],
    }

    def trial(project: str, plugins: list[str]) -> float:
        command = [sys.executable, "-m", "pytest", "-q", *(f"-pno:{name}" for name in plugins)]
        start = time.perf_counter()
        subprocess.run(
            command, cwd=project, env=child_environment(), stdout=subprocess.DEVNULL, check=True
        )
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as project:
        Path(project, "pytest.ini").write_text("[pytest]\n")
        Path(project, "test_one.py").write_text("def test_one():\n    assert 1 + 1 == 2\n")
        samples = interleave(
            {name: partial(trial, project, plugins) for name, plugins in blocked.items()},
            effort.pytest_starts,
        )

    bare = samples.pop("neither plugin")
    print("\nA pytest run of one test, with a plugin installed but off (target: under 5 ms more)")
    print(f"  {'neither plugin':32}{statistics.median(bare) * 1e3:8.1f} ms")
    for name, times in samples.items():
        added = [(loaded - plain) * 1e3 for loaded, plain in zip(times, bare, strict=True)]
        beside = ratio({name: times, "neither": bare}, name, "neither")
        print(f"  {name:32}{spread(added, '+.1f')} ms  {beside}")


def plugin_load(powercap: Path, effort: Effort) -> None:
    # Whole runs can vary by more than the target, so the fixed part of the cost is timed alone.
    def trial(entry_point: str) -> float:
        code = f"""import importlib.metadata, pytest
(entry,) = importlib.metadata.entry_points(group='pytest11', name={entry_point!r})
manager, parser = pytest.PytestPluginManager(), pytest.Parser(_ispytest=True)
start = time.perf_counter()
manager.register(entry.load())
manager.hook.pytest_addoption.call_historic(kwargs=dict(parser=parser, pluginmanager=manager))
print('ANSWER', time.perf_counter() - start)
"""
        with running(code, powercap) as process:
            return answer(process)

    peer = "pytest-benchmark"
    samples = interleave(
        {peer: partial(trial, "benchmark"), "pytest-energy": partial(trial, "energy")},
        effort.cold_starts,
    )
    print("\nImporting and registering a plugin, and adding its options (target: under 5 ms)")
    for name, times in samples.items():
        beside = "" if name == peer else ratio(samples, name, peer)
        print(f"  {name:32}{statistics.median(times) * 1e3:8.1f} ms  {beside}".rstrip())


def first_window(powercap: Path, effort: Effort) -> None:
    def trial(tool: Tool) -> float:
        code = f"""start = time.perf_counter()
{tool.setup}
{tool.window.format(body="pass")}
print('ANSWER', time.perf_counter() - start)
"""
        with running(code, powercap) as process:
            return answer(process)

    tools = {
        "Zeus": (ZEUS, ()),
        "release": (ours(True, released=True), ()),
        "pytest-energy": (ours(True), ("release", "Zeus")),
        "release, auto": (ours(True, True, "'auto'"), ()),
        "pytest-energy, auto": (ours(True, False, "'auto'"), ("release, auto",)),
    }
    trials = {name: partial(trial, tool) for name, (tool, _) in tools.items()}
    samples = interleave(trials, effort.cold_starts)
    print("\nImport and a first window (targets: 0.5 × the release, 0.1 × Zeus)")
    for name, (_, peers) in tools.items():
        beside = "; ".join(ratio(samples, name, peer) for peer in peers)
        print(f"  {name:32}{statistics.median(samples[name]) * 1e3:8.1f} ms  {beside}".rstrip())


def usage(pid: int) -> tuple[float, int]:
    """CPU seconds and resident bytes of a process and its children."""
    parent = psutil.Process(pid)
    family = [parent, *parent.children(recursive=True)]
    # psutil counts CPU time in 10 ms ticks, too coarse for a process that mostly sleeps.
    nanoseconds = sum(
        int(stat.read_text().split()[0])
        for process in family
        for stat in Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    )
    seconds = nanoseconds / 1e9 or sum(sum(process.cpu_times()[:2]) for process in family)
    return seconds, sum(process.memory_info().rss for process in family)


def open_window(powercap: Path, effort: Effort) -> None:
    tools = {"Zeus": ZEUS, "memory=False": ours(False), "memory=True": ours(True)}
    with ExitStack() as stack:
        pids = {}
        for name, tool in tools.items():
            window = tool.window.format(body="print('ANSWER 0'); sys.stdin.read()")
            process = stack.enter_context(running(f"{tool.setup}\n{window}", powercap))
            answer(process)
            pids[name] = process.pid
        # The windows are open side by side, so they see the same machine. The first wait lets
        # Zeus's children finish starting.
        time.sleep(5)
        began = time.perf_counter()
        marks = [{name: usage(pid) for name, pid in pids.items()}]
        for _ in range(2):
            time.sleep(effort.open_seconds / 2)
            marks.append({name: usage(pid) for name, pid in pids.items()})
        elapsed = time.perf_counter() - began

    start, middle, end = marks
    shares = {name: (end[name][0] - start[name][0]) / elapsed for name in tools}
    print(f"\nA window open for {elapsed:.0f} s (targets: under 1% of a core, no growth in memory)")
    for name, share in shares.items():
        early, late = middle[name][1] - start[name][1], end[name][1] - middle[name][1]
        growth = f"{early / 1024:+.0f} KiB in the first half, {late / 1024:+.0f} KiB in the second"
        comparable = name != "Zeus" and shares["Zeus"] > 0
        beside = f" ({share / shares['Zeus']:.2f} × Zeus)" if comparable else ""
        print(f"  {name:32}{share:8.3%} of a core{beside}; {growth}")


SECTIONS = {
    "empty": empty_window,
    "pytest": pytest_start,
    "load": plugin_load,
    "first": first_window,
    "open": open_window,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--quick", action="store_true", help="few repetitions: a check, no figures")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="a section; repeatable")
    options = parser.parse_args()
    try:
        packages = ["pytest-energy", "pyRAPL", "zeus", "pytest-benchmark", "pytest"]
        print(", ".join(f"{name} {version(name)}" for name in packages))
    except PackageNotFoundError as error:
        parser.error(f"{error}. Run: pip install -e . -r benchmarks/requirements.txt")
    print(
        f"Python {platform.python_version()}, {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f}"
    )

    with tempfile.TemporaryDirectory() as folder, simulated_powercap(Path(folder)):
        release.export(Path(folder, "release"))
        for name in options.only or SECTIONS:
            SECTIONS[name](Path(folder), QUICK if options.quick else FULL)


if __name__ == "__main__":
    main()
