"""pytest-memray starts tracing inside a test's call, after we have looked for tracers."""

from collections.abc import Generator

import pytest

from ..results.machine import expected_tracers

_MARKERS = {"limit_memory", "limit_leaks", "limit_leaked_objects"}
_ALL_TESTS, _THIS_TEST = "--memray", "a marker of pytest-memray"


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("memray", False):
        expected_tracers.add(_ALL_TESTS)
        config.add_cleanup(lambda: expected_tracers.discard(_ALL_TESTS))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    __tracebackhide__ = True
    if "memray" in item.config.option and any(m.name in _MARKERS for m in item.iter_markers()):
        expected_tracers.add(_THIS_TEST)
    try:
        return (yield)
    finally:
        expected_tracers.discard(_THIS_TEST)
