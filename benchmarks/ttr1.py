"""Parallel TTr1 beside the direct one, and on a tensor that is never whole in memory.

python benchmarks/ttr1.py [--device cuda --large 5000] [--file PATH]
"""

import argparse
from pathlib import Path

import numpy as np
import psutil
import torch

from pytest_energy import measure
from pytest_energy.workloads.ttr1 import parallel_ttr1, ttr1

RANK, NOISE = 5, 0.01


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--large", type=int, default=1500)
    parser.add_argument("--file", type=Path, help="write the large tensor there, and map it")
    options = parser.parse_args()
    torch.manual_seed(0)
    a, b, c = torch.randn(3, size := options.large, RANK, device=options.device)

    def slabs():
        for rows in a.split(max(1, (2**21 if options.device == "cpu" else 2**28) // size**2)):
            yield (rows[:, None] * b) @ c.T

    if options.file:
        with options.file.open("xb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": (size,) * 3}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(slab.cpu().numpy() for slab in slabs())
    held = psutil.Process().memory_info().rss
    with measure() as used:
        result = parallel_ttr1(
            options.file or slabs, RANK, shape=(size,) * 3, device=options.device
        )
    if options.file:
        options.file.unlink()
    # Both are sums of outer products, so their distance follows from the factors.
    found = [torch.as_tensor(part).to(a).double() for part in (result.sigmas, *result.factors)]
    both = [torch.cat([t.double(), f], 1) for t, f in zip((a, b, c), found[1:], strict=True)]
    grams = torch.stack([m.T @ m for m in both]).prod(0)
    weights = torch.cat([-torch.ones(RANK).to(grams), found[0]])
    error = ((weights @ grams @ weights).abs() / grams[:RANK, :RANK].sum()).sqrt()
    print(
        f"{size}³: {used.seconds:.1f} s, error {error:.0e}, "
        f"{(held + used.peak_memory) / 1e6:.0f} MB for the whole process"
    )
    x = torch.einsum("ir,jr,kr->ijk", a[:400], b[:400], c[:400])
    x += NOISE * x.std() * torch.randn_like(x)
    runs = {
        "direct": lambda: ttr1(x, RANK),
        "modes": lambda: parallel_ttr1(x, RANK),
        "modes, sketch": lambda: parallel_ttr1(x, RANK, compression="sketch"),
        "cubes": lambda: parallel_ttr1(x, RANK, scheme="cubes"),
    }
    direct = None
    for name, run in runs.items():
        with measure() as used:
            result = run()
        error, direct = (result.to_tensor() - x).double().norm() / x.double().norm(), direct or used
        print(
            f"400³ {name}: {used.seconds:.2f} s, {direct.seconds / used.seconds:.1f} × as fast, "
            f"error {error:.5f}, +{used.peak_memory / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    main()
