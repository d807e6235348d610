"""Linear layers whose weights are in CP, Tucker, tensor-train or SVD factors."""

from pytest_energy.workloads.linear._build import factorize, random_linear
from pytest_energy.workloads.linear._layers import LinearLayer

__all__ = ["LinearLayer", "factorize", "random_linear"]
