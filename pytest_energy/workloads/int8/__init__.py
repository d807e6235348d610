"""Linear layers and convolutions, dense or in factors, whose products are in 8-bit integers."""

from pytest_energy.workloads.int8._convert import to_int8

__all__ = ["to_int8"]
