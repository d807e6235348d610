"""Linear layers whose weights are in CP, Tucker, tensor-train or SVD factors."""

from pytest_energy.workloads.conv._build import factorize
from pytest_energy.workloads.linear._build import random_linear
from pytest_energy.workloads.linear._layers import LinearLayer

__all__ = ["LinearLayer", "factorize", "random_linear"]
