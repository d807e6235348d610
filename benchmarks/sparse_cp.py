"""Sparse CP at rank 30 beside pyttb and GenTen, each run in a process of its own.

    python benchmarks/sparse_cp.py [FILE.tns ...]

An iteration's time is the difference between a long and a short run, which leaves out the set-up.
Memory is the peak of a first run, above the tensor.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np

from pytest_energy import measure
from pytest_energy.workloads import sparse_cp

RANK = 30
SHAPE = (20_000, 15_000, 10_000)


def runner(tool, method, tensor, init):
    if tool in ("fused", "plain"):
        decompose = getattr(sparse_cp, f"cp_{method}")
        decompose(sparse_cp.skewed_counts((9, 9, 9), 50), RANK, variant=tool)  # compiles
        return lambda count: decompose(tensor, RANK, init=init, max_iter=count, tol=0, variant=tool)
    import pyttb

    x = pyttb.sptensor(tensor.coordinates.astype(int), tensor.values[:, None].copy(), tensor.shape)
    if tool == "pyttb":
        decompose = getattr(pyttb, f"cp_{method}")
        return lambda count: decompose(
            x, RANK, init=pyttb.ktensor(init), maxiters=count, stoptol=0, printitn=0
        )
    import pygenten

    return lambda count: pygenten.cp_als(
        x, init=pyttb.ktensor(init), rank=RANK, maxiters=count, tol=0.0, printitn=0
    )


def work(tool, method, source):
    tensor = (
        sparse_cp.skewed_counts(SHAPE, int(source))
        if source.isdecimal()
        else sparse_cp.read_tns(source)
    )
    generator = np.random.default_rng(0)
    run = runner(tool, method, tensor, [generator.random((size, RANK)) for size in tensor.shape])
    with measure() as first:
        run(1)
    # The first run is not timed: it also sorts the non-zeros, which later runs reuse.
    more, best = max(1, min(20, int(3 / first.seconds))), {}
    for count in (1, 1 + more) * (3 if first.seconds < 10 else 1):
        start = time.perf_counter()
        run(count)
        best[count] = min(best.get(count, 1e9), time.perf_counter() - start)
    print("\n" + json.dumps([(best[1 + more] - best[1]) / more, first.peak_memory]), flush=True)
    os._exit(0)  # GenTen can abort when the interpreter ends


def timed(tool, method, source, threads):
    names = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    environment = os.environ | dict.fromkeys(names, str(threads))
    command = [sys.executable, __file__, "--work", tool, method, source]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    for source in ["1000000", *sys.argv[1:], "10000000"]:
        for method, peers in (("als", ("plain", "pyttb", "genten")), ("apr", ("plain", "pyttb"))):
            one, two = (timed("fused", method, source, threads) for threads in (1, 2))
            print(
                f"{source} {method}: {one[0] * 1e3:.1f} ms, {one[1] / 1e6:.0f} MB; "
                f"two threads {one[0] / two[0]:.2f} × as fast"
            )
            for peer in peers if source != "10000000" else ():
                for threads, ours in ((1, one), (2, two))[: 1 + (peer == "genten")]:
                    seconds, memory = timed(peer, method, source, threads)
                    print(
                        f"  {peer} on {threads}: {seconds / ours[0]:.1f} × the time, "
                        f"{memory / max(1, ours[1]):.1f} × the memory",
                        flush=True,
                    )


if __name__ == "__main__":
    work(*sys.argv[2:]) if sys.argv[1:2] == ["--work"] else main()
