"""Fixtures for the workloads."""

import pytest


@pytest.fixture
def charge(powercap, monkeypatch):
    """A simulated sensor that charges each layer for its planned work, and the prices."""
    from torch import nn

    from pytest_energy.measuring import schedules
    from pytest_energy.workloads.conv import ConvLayer
    from pytest_energy.workloads.int8._layers import Int8Layer
    from pytest_energy.workloads.linear import LinearLayer

    powercap.zone("intel-rapl:0", "package-0")
    monkeypatch.setattr(schedules, "DEFAULT_SECONDS", 0.02)
    prices = {"factorized": 1e-3, "norm": 0, "channels last": 1e-3, "int8": 1e-4, "weight": 0}

    def runs_fused(module):
        return isinstance(getattr(module, "self_attn", None), nn.MultiheadAttention)

    def spend(module, inputs, output):
        if prices["weight"] and isinstance(module, LinearLayer):
            powercap.add(prices["weight"] * sum(t.numel() for t in module.tensors()))
        elif isinstance(module, ConvLayer | LinearLayer):
            powercap.add(prices["factorized"] * module.kept)
        elif isinstance(module, Int8Layer):
            powercap.add(prices["int8"] * module.integers.numel())
        elif prices["weight"] and isinstance(module, nn.modules.conv._ConvNd | nn.Linear):
            powercap.add(prices["weight"] * module.weight.numel())
        elif type(module).__name__ == "Conv1D" or runs_fused(module):
            powercap.add(prices["weight"] * sum(p.numel() for p in module.parameters()))
        elif isinstance(module, nn.Conv2d | nn.Linear):
            powercap.add(1e-3 if module.weight.is_contiguous() else prices["channels last"])
        elif isinstance(module, nn.BatchNorm2d):
            powercap.add(prices["norm"])
        elif ".quantized" in type(module).__module__ and hasattr(module, "weight"):
            powercap.add(0.25e-3)

    with nn.modules.module.register_module_forward_hook(spend):
        yield powercap.source, prices
