"""`count_ops()` on ResNet-18, beside torch's own FLOP counter.

python benchmarks/counting.py
"""

import contextlib

import torch
from torch.utils.flop_counter import FlopCounterMode

from pytest_energy import compare
from pytest_energy.ops import count_ops
from pytest_energy.workloads.resnet import resnet18

COUNTERS = {
    "torch": lambda: FlopCounterMode(display=False),
    "count_ops": count_ops,
    "no counter": contextlib.nullcontext,
}


def main() -> None:
    torch.set_num_threads(1)
    model = resnet18(None)
    for size, training in ((224, False), (224, True), (32, False)):
        batch = torch.randn(1, 3, size, size)

        def under(counter, batch=batch, training=training):
            model.zero_grad()
            with torch.set_grad_enabled(training), counter() as found:
                output = model(batch)
                if training:
                    output.sum().backward()
            return found

        results = compare(
            {name: lambda c=counter: under(c) for name, counter in COUNTERS.items()},
            min_time=1.5,
            memory=False,
        )
        ours, theirs = results["count_ops"], results["torch"]
        print(
            f"{size}×{size}, {'with backward' if training else 'forward'}: "
            f"{ours.value.macs:,} MACs, "
            f"torch {theirs.value.get_total_flops() // 2:,}; {ours.seconds / theirs.seconds:.2f} × "
            f"its time; without a rule: {ours.value.uncounted or 'none'}"
        )


if __name__ == "__main__":
    main()
