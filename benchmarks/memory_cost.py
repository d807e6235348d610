"""What taking a memory figure adds to the joules of a window, beside the release.

    python benchmarks/memory_cost.py

The code is a small convolution that takes and frees a block of 9 MB in every call. Blocks of
windows with and without `memory` take turns in one process, on the estimate.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import release

PROGRAM = """
import statistics, torch
from pytest_energy import measure
torch.set_num_threads(1)
layer, batch = torch.nn.Conv2d(512, 512, 3).requires_grad_(False), torch.randn(2, 512, 7, 7)

def block(memory):
    found = []
    for _ in range(12):
        with measure(sources="estimate", memory=memory) as m:
            layer(batch)
        found.append(m)
    return statistics.median(m.joules for m in found[2:]), found[-1].peak_memory

pairs = [(block(False), block(True)) for _ in range(30)]
low, middle, high = statistics.quantiles([on[0] / off[0] for off, on in pairs])
print(f"{middle:.3f} ({low:.3f} to {high:.3f}) × the joules; peak {pairs[-1][1][1] / 1e6:.1f} MB")
"""

with tempfile.TemporaryDirectory() as scratch:
    for name, path in (("release", str(release.export(Path(scratch, "old")))), ("now", "")):
        print(f"{name:8}", end="", flush=True)
        environment = {**os.environ, "PYTHONPATH": path}
        subprocess.run([sys.executable, "-c", PROGRAM], cwd=scratch, env=environment, check=True)
