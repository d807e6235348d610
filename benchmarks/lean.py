"""The lean engine beside TensorLy-Torch, over the thesis's four sweeps at batch 128.

    python benchmarks/lean.py [--device cuda] [--every N] [--planned]

Both run the same factors, at TensorLy's ranks, on the same input in torch's usual layout. The
first limit is the factorized layer's MACs at the best rate of a matrix product. The second is
stricter: the MACs of the lean plan itself, less those that would meet padding.
On CUDA both also run beside the dense layer, channels last and captured.
"""

import argparse
from functools import partial
from statistics import geometric_mean

import torch

from pytest_energy import benchmark, compare
from pytest_energy.workloads.conv import layer_cost, random_layer
from pytest_energy.workloads.conv._product import multiply

BATCH = 128
SWEEPS = [
    *((inputs, 512, 4, 3) for inputs in (192, 256, 320, 384)),
    *((192, outputs, 4, 3) for outputs in (192, 256, 320, 384)),
    *((448, 512, size, 3) for size in (2, 4, 6, 8)),
    *((384, 512, 4, kernel) for kernel in (1, 5)),
]
METHODS = ("cp", "tucker", "tt")
RATIOS = (0.1, 0.25, 0.5, 0.75, 0.9)


def best_rate(device: str) -> float:
    rates = []
    for size in (512, 1024, 2048) if device == "cpu" else (4096, 8192):
        a = torch.randn(size, size, device=device)
        for product in (torch.mm, multiply):
            rates.append(size**3 / benchmark(partial(product, a, a), memory=False).seconds)
    return max(rates)


def captured(layer, batch):
    batch = batch.contiguous(memory_format=torch.channels_last)
    layer = layer.to(memory_format=torch.channels_last)
    for _ in range(3):
        layer(batch)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        layer(batch)
    return lambda keep=(layer, batch): graph.replay()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--every", type=int, default=1, help="take every Nth layer")
    parser.add_argument("--planned", action="store_true", help="tell the engine the input's size")
    options = parser.parse_args()
    torch.set_num_threads(1)
    rate, rows = best_rate(options.device), []
    print(f"best matrix product: {rate / 1e9:.1f} GMAC/s")
    layers = [(*shape, method, ratio) for shape in SWEEPS for method in METHODS for ratio in RATIOS]
    for inputs, outputs, size, kernel, method, ratio in layers[:: options.every]:
        shape = {
            "in_channels": inputs,
            "out_channels": outputs,
            "kernel_size": kernel,
            "padding": 1,
        }
        hint = size if options.planned else None
        theirs = random_layer(method, ratio, **shape, engine="tltorch").to(options.device)
        ours = random_layer(method, ratio, **shape, input_size=hint).to(options.device)
        batch = torch.randn(BATCH, inputs, size, size, device=options.device)
        calls = {"tltorch": partial(theirs, batch), "lean": partial(ours, batch)}
        results = compare(calls, min_time=0.1, rounds=3, memory=method == "cp")
        gain, lean = 1 / results.ratio("lean").value, results["lean"]
        limit = layer_cost(method, ours.ranks, **shape, input_size=size, batch=BATCH).macs / rate
        own_limit = BATCH * ours.macs(size) / rate
        peaks = [r.peak_gpu_memory or r.peak_memory for r in results.values()]
        memory = peaks[1] / peaks[0] if method == "cp" else None
        rows.append((method, gain, lean.seconds / limit, memory, lean.seconds / own_limit))
        line = (
            f"{inputs}→{outputs} {kernel}×{kernel} on {size}×{size} {method:6} {ratio:4}: "
            f"{gain:5.2f} × less energy ({lean.provenance}), {lean.seconds * 1e3:6.2f} ms, "
            f"limits {limit * 1e3:6.2f} and {own_limit * 1e3:6.2f} ms"
            + (f", {memory:.2f} × the memory" if memory else "")
        )
        if batch.is_cuda and ratio == 0.1:
            dense = random_layer("dense", **shape).to(options.device)
            graphs = compare({"dense": captured(dense, batch), "lean": captured(ours, batch)})
            line += f", captured {graphs.ratio('lean')} of dense"
        print(line, flush=True)
    for name in (*METHODS, "all"):
        _, gains, limits, _, own = zip(
            *(row for row in rows if name in (row[0], "all")), strict=True
        )
        print(
            f"{name}: {geometric_mean(gains):.2f} × less energy, at worst {min(gains):.2f} ×; "
            f"{geometric_mean(limits):.2f} × the layer's limit, "
            f"{geometric_mean(own):.2f} × the plan's"
        )
    shares = [row[3] for row in rows if row[3]]
    print(f"CP's peak memory: {geometric_mean(shares):.2f} ×, at worst {max(shares):.2f} ×")


if __name__ == "__main__":
    main()
