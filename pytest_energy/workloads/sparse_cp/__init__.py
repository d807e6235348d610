"""CP decompositions of sparse tensors that keep no Khatri-Rao product.

After Baskaran et al., "Memory-efficient Parallel Tensor Decompositions".
"""

from pytest_energy.workloads.sparse_cp._als import cp_als, cp_als_nn
from pytest_energy.workloads.sparse_cp._apr import cp_apr
from pytest_energy.workloads.sparse_cp._model import CP
from pytest_energy.workloads.sparse_cp._tensor import SparseTensor, skewed_counts
from pytest_energy.workloads.sparse_cp._tns import read_tns

__all__ = ["CP", "SparseTensor", "cp_als", "cp_als_nn", "cp_apr", "read_tns", "skewed_counts"]
