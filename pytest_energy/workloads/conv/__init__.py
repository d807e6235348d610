"""Dense and factorized 2D convolutions, at the sizes that TensorLy-Torch gives them."""

from pytest_energy.workloads.conv._layers import ConvLayer, random_layer

__all__ = ["ConvLayer", "random_layer"]
