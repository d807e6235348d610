"""The lean engine beside TensorLy-Torch: convolutions and linear layers, run and trained.

    python benchmarks/lean.py [--parts conv training linear] [--every N] [--device cuda]

conv      The thesis's four sweeps at batch 128, at TensorLy's ranks.
training  A forward and a backward pass of the same layers, with gradients for their input too.
linear    A transformer's three shapes on 512 tokens, both run and trained.

Both engines run the same factors, on the same input in torch's usual layout. For `conv` the first
limit is the factorized layer's MACs at the best rate of a matrix product. The second is stricter:
the MACs of the modelled plan, less those that would meet padding. Winograd's convolution can
beat both. On CUDA the lean layer also runs beside the dense one, channels last and captured.
"""

import argparse
from functools import partial
from statistics import geometric_mean

import torch

from pytest_energy import benchmark, compare
from pytest_energy.workloads.conv import layer_cost, random_layer
from pytest_energy.workloads.factors._product import multiply
from pytest_energy.workloads.linear import random_linear

BATCH = 128
SWEEPS = [
    *((inputs, 512, 4, 3) for inputs in (192, 256, 320, 384)),
    *((192, outputs, 4, 3) for outputs in (192, 256, 320, 384)),
    *((448, 512, size, 3) for size in (2, 4, 6, 8)),
    *((384, 512, 4, kernel) for kernel in (1, 5)),
]
TOKENS = 512
FEATURES = ((768, 3072), (768, 768), (3072, 768))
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


def every(shapes, step):
    """Each Nth layer. A step that shares no factor with 15 meets every method and ratio."""
    return [(*s, method, ratio) for s in shapes for method in METHODS for ratio in RATIOS][::step]


def convolutions(options):
    """For each layer: its label, its shape, TensorLy-Torch's, the lean one, and an input."""
    for inputs, outputs, size, kernel, method, ratio in every(SWEEPS, options.every):
        shape = {
            "in_channels": inputs,
            "out_channels": outputs,
            "kernel_size": kernel,
            "padding": 1,
        }
        hints = {"input_size": size if options.planned else None, "tune": not options.untuned}
        yield (
            f"{inputs}→{outputs} {kernel}×{kernel} on {size}×{size} {method:6} {ratio:4}",
            shape,
            random_layer(method, ratio, **shape, engine="tltorch").to(options.device),
            random_layer(method, ratio, **shape, **hints).to(options.device),
            torch.randn(BATCH, inputs, size, size, device=options.device),
        )


def linears(options):
    """As `convolutions`."""
    for inputs, outputs, method, ratio in every(FEATURES, options.every):
        shape = {"in_features": inputs, "out_features": outputs}
        yield (
            f"{inputs}→{outputs} {method:6} {ratio:4}",
            shape,
            random_linear(method, ratio, **shape, engine="tltorch").to(options.device),
            random_linear(method, ratio, **shape).to(options.device),
            torch.randn(TOKENS, inputs, device=options.device),
        )


def inference(layer, batch):
    return torch.no_grad()(partial(layer, batch))


def training_step(layer, batch):
    batch = batch.detach().requires_grad_()
    wanted, gradient = [batch, *layer.parameters()], torch.randn_like(layer(batch))
    return lambda: torch.autograd.grad(layer(batch), wanted, gradient)


def race(label, theirs, ours, memory=False):
    """How many times less energy `ours` takes, the results, and a line that says so."""
    ours()  # the first call may try several plans
    results = compare({"tltorch": theirs, "lean": ours}, min_time=0.1, rounds=3, memory=memory)
    gain, lean = 1 / results.ratio("lean").value, results["lean"]
    line = f"{label}: {gain:5.2f} × less energy ({lean.provenance}), {lean.seconds * 1e3:6.2f} ms"
    return gain, results, line


def summarize(title, rows):
    """Rows start with a method and a gain, and may go on with the time over each limit."""
    for name in (*METHODS, "all"):
        if not (chosen := [row[1:] for row in rows if name in (row[0], "all")]):
            continue
        gains, *limits = zip(*chosen, strict=True)
        line = (
            f"{title}, {name} ({len(gains)} layers): "
            f"{geometric_mean(gains):.2f} × less energy, at worst {min(gains):.2f} ×"
        )
        if limits:
            layer, plan = map(geometric_mean, limits)
            line += f"; {layer:.2f} × the layer's limit, {plan:.2f} × the plan's"
        print(line, flush=True)


def report(title, layers, make_call):
    rows = []
    for label, _, theirs, ours, batch in layers:
        gain, _, line = race(label, make_call(theirs, batch), make_call(ours, batch))
        rows.append((ours.method, gain))
        print(line, flush=True)
    summarize(title, rows)


@torch.no_grad()
def report_convolutions(options):
    """As `report`, with the limits, CP's memory and captured graphs."""
    rate, rows, shares = best_rate(options.device), [], []
    print(f"best matrix product: {rate / 1e9:.1f} GMAC/s")
    for label, shape, theirs, ours, batch in convolutions(options):
        method, size = ours.method, batch.shape[-1]
        calls = partial(theirs, batch), partial(ours, batch)
        gain, results, line = race(label, *calls, memory=method == "cp")
        limit = layer_cost(method, ours.ranks, **shape, input_size=size, batch=BATCH).macs / rate
        own_limit, seconds = BATCH * ours.macs(size) / rate, results["lean"].seconds
        rows.append((method, gain, seconds / limit, seconds / own_limit))
        line += f", limits {limit * 1e3:6.2f} and {own_limit * 1e3:6.2f} ms"
        if method == "cp":
            peaks = [result.peak_gpu_memory or result.peak_memory for result in results.values()]
            shares.append(peaks[1] / peaks[0])
            line += f", {shares[-1]:.2f} × the memory"
        if batch.is_cuda and label.endswith(" 0.1"):
            dense = random_layer("dense", **shape).to(options.device)
            graphs = compare({"dense": captured(dense, batch), "lean": captured(ours, batch)})
            line += f", captured {graphs.ratio('lean')} of dense"
        print(line, flush=True)
    summarize("conv", rows)
    print(f"CP's peak memory: {geometric_mean(shares):.2f} ×, at worst {max(shares):.2f} ×")


def main() -> None:
    parts = ["conv", "training", "linear"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--every", type=int, default=1, help="take every Nth layer, such as 13")
    parser.add_argument("--planned", action="store_true", help="tell the engine the input's size")
    parser.add_argument("--untuned", action="store_true", help="keep to the modelled plans")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if "conv" in options.parts:
        report_convolutions(options)
    if "training" in options.parts:
        report("conv training", convolutions(options), training_step)
    if "linear" in options.parts:
        report("linear", linears(options), inference)
        report("linear training", linears(options), training_step)


if __name__ == "__main__":
    main()
