"""2D convolutions whose kernels are in CP, Tucker or tensor-train factors."""

from pytest_energy.workloads.conv._build import factorize, random_layer
from pytest_energy.workloads.conv._formulas import LayerCost, layer_cost
from pytest_energy.workloads.conv._layers import ConvLayer
from pytest_energy.workloads.conv._ranks import tensorly_ranks

__all__ = ["ConvLayer", "LayerCost", "factorize", "layer_cost", "random_layer", "tensorly_ranks"]
