"""``--energy-shard``: the hooks that keep one share of the tests."""

from collections.abc import Sequence
from typing import Any

import pytest

from ..probes.identity import id_of
from ..probes.marker import is_gated
from ..results.shard import share_of
from .distributed import is_worker

_KEY = "pytest_energy_gated"


class Sharding:
    """Gated and ordinary tests are each dealt out evenly."""

    def __init__(self, number: int, count: int, gated: list[str]) -> None:
        """`gated` is filled with the ids of the whole run's gated tests."""
        self._share, self._gated = (number, count), gated

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        gated = [id_of(item) for item in items if is_gated(item)]
        others = [id_of(item) for item in items if not is_gated(item)]
        own = share_of(gated, *self._share) | share_of(others, *self._share)
        config.hook.pytest_deselected(items=[item for item in items if id_of(item) not in own])
        items[:] = [item for item in items if id_of(item) in own]
        self._gated[:] = gated
        if is_worker(config):
            vars(config)["workeroutput"][_KEY] = gated

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        gated: Sequence[str] = getattr(node, "workeroutput", {}).get(_KEY, ())
        self._gated[:] = gated or self._gated
