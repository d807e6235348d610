"""The three experiments of Dabbagh et al., with measured energy beside the paper's weights."""

import torch

from pytest_energy import compare
from pytest_energy.ops import count_ops, fit_growth, measure_weights
from pytest_energy.workloads.backprop import Network, sample_task, table_exp, train


def iteration(inputs=2, hidden=3, outputs=2):
    network, x, desired = Network(inputs, hidden, outputs), torch.ones(inputs), torch.ones(outputs)
    with count_ops() as ops:
        network.step(x, desired)
    return ops


torch.set_num_threads(1)
print(iteration(), iteration().cost(), sep="\n\n")
weights = measure_weights(["sub", "mul", "div", "exp"])
print("", weights, iteration().cost(weights), sep="\n\n")
print(
    "\nWith n neurons in each layer:", fit_growth(lambda n: iteration(n, n, n), [4, 8, 16, 32, 64])
)

x = torch.linspace(-10, 10, 100_000)
print(f"\nThe tables' mean relative error: {(table_exp(x) / x.exp() - 1).abs().mean():.4f}")
print(compare({"exact": lambda: torch.exp(x), "tables": lambda: table_exp(x)}))
for name, exp in (("exact", torch.exp), ("tables", table_exp)):
    result = train(Network(exp=exp), *sample_task(top=1), threshold=0, max_iterations=4000)
    print(f"MSE after 4,000 iterations, {name}: {result.mse:.4f}")

print()
for top in (3, 20, 30):
    for normalise in (False, True):
        runs = [train(Network(seed=s), *sample_task(top), normalise=normalise) for s in range(9)]
        middle = sorted(runs, key=lambda run: run.iterations)[4]
        print(
            f"inputs up to {top}, {'normalised' if normalise else 'raw'}: a median of "
            f"{middle.iterations:,} iterations, cost {middle.cost:,.0f}; "
            f"{sum(run.reached for run in runs)} of 9 networks converged"
        )
