"""CP of a trained layer beside TensorLy's, and the memory of the thesis's largest layers.

python benchmarks/decomposing.py
"""

import tensorly
import torch
from tensorly.decomposition import parafac

from pytest_energy import measure
from pytest_energy.workloads.conv import factorize
from pytest_energy.workloads.resnet import resnet18


def main() -> None:
    model = resnet18().requires_grad_(False)
    conv = model.layer3[1].conv1
    with measure() as ours:
        layer = factorize(conv, "cp", 0.1, ranks="tensorly")
    tensorly.set_backend("pytorch")
    with measure() as theirs:
        found = parafac(conv.weight, layer.ranks[0], random_state=0)
    error = (tensorly.cp_to_tensor(found) - conv.weight).norm() / conv.weight.norm()
    print(
        f"layer3.1.conv1, CP at 0.1: {ours.seconds:.2f} s, error {layer.error:.3f}; TensorLy "
        f"{theirs.seconds:.1f} s, error {error:.3f}: {theirs.seconds / ours.seconds:.0f} × as fast"
    )
    largest = {
        "layer4.1.conv2": model.layer4[1].conv2,
        "384→512, 5×5": torch.nn.Conv2d(384, 512, 5),
    }
    for name, conv in largest.items():
        for method in ("cp", "tucker", "tt"):
            with measure() as ours:
                factorize(conv, method, 0.9)
            print(
                f"{name}, {method} at 0.9: {ours.seconds:.1f} s, +{ours.peak_memory / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
