"""Figure 2a of Zhang et al.: the error of averaging de-sketched replicas, beside its formula.

    python examples/ttr1_figure_2a.py figure.png

The figure is not the error of a decomposition. `parallel_ttr1` needs far fewer replicas.
"""

import sys

import torch
from matplotlib.figure import Figure
from tqdm import trange

from pytest_energy.workloads.ttr1 import parallel_ttr1

SIZE, BATCH, MOST = 100, 100, 30_000


def sketches(length: int) -> torch.Tensor:
    """Count sketches: each index goes to a random bucket, with a random sign."""
    buckets = torch.nn.functional.one_hot(torch.randint(length, (BATCH, SIZE)), length)
    return (buckets * (2 * torch.randint(2, (BATCH, SIZE, 1)) - 1)).float()


def errors(factors: torch.Tensor, x: torch.Tensor, length: int) -> dict[int, float]:
    """Sketching a sum of outer products, and undoing it, acts on each of their vectors."""
    total, found = torch.zeros(SIZE, SIZE**2), {}
    for done in trange(BATCH, MOST + 1, BATCH, desc=f"ratio {SIZE // length}", disable=None):
        pairs = [(sketches(length), factor) for factor in factors]
        a, b, c = ((s @ (s.mT @ factor)).movedim(0, 1).flatten(1) for s, factor in pairs)
        total.addmm_(a, (b[:, None] * c).flatten(0, 1).T)
        if done % 2000 == 0:
            found[done] = float((total.view_as(x) / done - x).norm() / x.norm())
    return found


def main(path: str) -> None:
    torch.manual_seed(0)
    factors = torch.randn(3, SIZE, 5)
    x = torch.einsum("ir,jr,kr->ijk", *factors)
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for ratio in (10, 5, 2):
        found = errors(factors, x, length := SIZE // ratio)
        print(
            f"ratio {ratio}:", ", ".join(f"{found[p]:.2f} at {p:,}" for p in (2000, 16_000, MOST))
        )
        (dots,) = axes.plot(
            list(found), list(found.values()), "o", label=f"compression ratio {ratio}"
        )
        formula = [(((1 + (SIZE - 1) / length) ** 3 - 1) / count) ** 0.5 for count in found]
        axes.plot(list(found), formula, color=dots.get_color(), linewidth=1)
    axes.set(xlabel="replicas", ylabel="relative error", ylim=(0, None))
    axes.set_title("Averaged sketches: measured (dots) and by the formula (lines)")
    axes.legend()
    figure.savefig(path)
    result = parallel_ttr1(x, 5, compression="sketch", size=10, replicas=60)
    print(f"parallel_ttr1, ratio 10, 60 replicas: {(result.to_tensor() - x).norm() / x.norm():.0e}")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
