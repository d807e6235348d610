"""Tensors as sums of orthogonal rank-1 terms, directly or from compressed replicas.

After Zhang et al., "Parallel TTr1-Tensor: Randomized Compression-based Scheme for Tensor Train
Rank-1 Decomposition".
"""

from pytest_energy.workloads.ttr1._direct import TTr1, ttr1
from pytest_energy.workloads.ttr1._parallel import parallel_ttr1

__all__ = ["TTr1", "parallel_ttr1", "ttr1"]
