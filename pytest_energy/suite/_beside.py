"""Benchmarking a function of torch beside its reference."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from unittest import mock

from torch import Tensor

from pytest_energy import EnergyFixture
from pytest_energy.suite._bare import BY_ONEDNN, bare, ship, shipped
from pytest_energy.suite._recording import record
from pytest_energy.workloads.factors import _product

T = TypeVar("T")

RENEW = "PYTEST_ENERGY_RENEW_REFERENCES"
"""The variable by which `make counts` has today's calls recorded."""


class Beside:
    """Call it as you would the `energy` fixture. `key` names the test among the recordings."""

    def __init__(self, energy: EnergyFixture, key: str) -> None:
        self._energy, self._key = energy, key

    def __call__(self, function: Callable[..., T], *arguments: Any) -> T:
        on_gpu = any(isinstance(each, Tensor) and not each.is_cpu for each in arguments)
        reference = None if on_gpu else self.reference(function, *arguments)
        return self._energy.benchmark(partial(function, *arguments), reference=reference).value

    def reference(self, function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
        """The calls that the function made when it was recorded."""
        if os.environ.get(RENEW):
            self._renew(function, arguments)
        return bare(shipped(self._key), arguments)

    def _renew(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        found = []
        for by_onednn in (False, True):
            with mock.patch.object(_product, "_ONEDNN_IS_FASTER", by_onednn):
                found.append(record(function, *arguments))
        ship(self._key, found[0])
        if found[1].calls != found[0].calls:
            ship(self._key + BY_ONEDNN, found[1])
