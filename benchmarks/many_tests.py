"""What --energy adds to a large suite of trivial tests, and how that grows.

    python benchmarks/many_tests.py

The GPU is simulated: its counter moves every 100 ms, and one read burns 3 ms of CPU time.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 5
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


def run(folder: Path, options: list[str]) -> tuple[float, float]:
    """Seconds, and peak memory in MiB."""
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "energy", *options]
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    for count in (1000, 10_000):
        with tempfile.TemporaryDirectory() as scratch:
            prepare(folder := Path(scratch), count)
            run(folder, [])  # compiles the tests
            rounds = [
                {m: run(folder, options) for m, options in MODES.items()} for _ in range(ROUNDS)
            ]
        for mode in MODES:
            seconds, memory = (statistics.median(r[mode][i] for r in rounds) for i in (0, 1))
            ratio = statistics.median(r[mode][0] / r["off"][0] for r in rounds)
            print(
                f"{count:6} tests, {mode:10} {seconds:6.2f} s {ratio:5.2f} × off {memory:5.0f} MiB"
            )


if __name__ == "__main__":
    main()
