"""The layers of ResNet-18 added up, beside the whole model. The weights are random.

python benchmarks/layers.py
"""

import torch

from pytest_energy import profile_layers
from pytest_energy.workloads.resnet import resnet18


def main() -> None:
    for size in (1, 8):
        layers = profile_layers(resnet18(None), torch.randn(size, 3, 224, 224), min_time=8)
        ratio = sum(row.joules for row in layers.rows) / layers.joules
        macs = sum(row.macs for row in layers.rows) / size
        print(f"batch of {size}: {ratio:.3f} × the whole model, {macs:,.0f} MACs a picture")
    print(layers)


if __name__ == "__main__":
    main()
