"""pytest-timeout in a worker: its limit holds for each step, and not for waiting on the twin."""

import contextlib
from collections.abc import Iterator

import pytest


class Timeouts:
    """The hooks that stop and restart pytest-timeout's timer."""

    def __init__(self) -> None:
        self._running: tuple[pytest.Item, object] | None = None

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: object) -> None:
        self._running = item, settings

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_timeout_cancel_timer(self) -> None:
        self._running = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        if not self._running:
            yield
            return
        item, settings = self._running
        item.config.hook.pytest_timeout_cancel_timer(item=item)
        yield
        item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)
