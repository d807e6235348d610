"""Choosing, for each convolution of a network, the factorization that saves most within a limit."""

from pytest_energy.workloads.adviser._advise import advise
from pytest_energy.workloads.adviser._table import Advice, Row, Saving, Table

__all__ = ["Advice", "Row", "Saving", "Table", "advise"]
