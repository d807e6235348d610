"""What --energy adds to a large suite of trivial tests, and how that grows.

    python benchmarks/many_tests.py

The runs take turns on one core, since a shared machine's speed changes faster than a run ends.
The GPU is simulated: its counter moves every 100 ms, and one read burns 3 ms of CPU time.
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 2
TURN_SECONDS = 0.1
SLOW_GPU = """
import time
from pytest_energy import Domain, Sample

class Gpu:
    name = "gpu"
    def __init__(self, target): pass
    def open(self): return [Domain("gpu:0", "joules", 0.1)]
    def close(self): pass
    def watts(self): return 100.0
    def read(self):
        end = time.thread_time() + 0.003
        while time.thread_time() < end:
            pass
        return [Sample("gpu:0", int(time.monotonic() * 10) * 10.0)]
"""
MODES = {
    "off": [],
    "--energy": ["--energy"],
    "with a GPU": ["--energy", "--energy-source=auto", "--energy-source=gpu"],
}


def prepare(folder: Path, count: int) -> None:
    for file in range(count // 100):
        text = "".join(f"def test_{index}(): pass\n" for index in range(100))
        (folder / f"test_{file}.py").write_text(text)
    (folder / "slow_gpu.py").write_text(SLOW_GPU)
    package = folder / "slow_gpu-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: slow_gpu\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[pytest_energy.sources]\ngpu = slow_gpu:Gpu\n")


def race(folder: Path, modes: dict[str, list[str]]) -> dict[str, tuple[float, float]]:
    """Each mode's seconds, and its peak memory in MiB."""
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    running, seconds, found = {}, dict.fromkeys(modes, 0.0), {}
    for mode, options in modes.items():
        command = [sys.executable, "-m", "pytest", "-q", "-p", "energy", *options]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        process.send_signal(signal.SIGSTOP)
        running[mode] = process
    while running:
        for mode, process in list(running.items()):
            start, ended = time.perf_counter(), 0
            os.kill(process.pid, signal.SIGCONT)
            while not ended and time.perf_counter() < start + TURN_SECONDS:
                time.sleep(0.01)
                ended, status, usage = os.wait4(process.pid, os.WNOHANG)
            seconds[mode] += time.perf_counter() - start
            if not ended:
                os.kill(process.pid, signal.SIGSTOP)
            elif status:
                sys.exit(f"{process.args} failed")
            else:
                found[mode] = seconds[mode], usage.ru_maxrss / 1024
                del running[mode]
    return found


def main() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            prepare(folder := Path(scratch), count)
            race(folder, {"compiling": ["--collect-only"]})
            rounds = [race(folder, MODES) for _ in range(ROUNDS)]
        for mode in MODES:
            seconds, memory = (statistics.median(r[mode][i] for r in rounds) for i in (0, 1))
            ratio = statistics.median(r[mode][0] / r["off"][0] for r in rounds)
            print(
                f"{count:6} tests, {mode:10} {seconds:6.2f} s {ratio:5.2f} × off {memory:5.0f} MiB"
            )


if __name__ == "__main__":
    main()
