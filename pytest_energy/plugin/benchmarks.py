"""``--energy-benchmarks``: the hooks and fixtures that stand in for other benchmark plugins."""

from typing import Any

import pytest

from ..adapters.benchmark_fixture import BenchmarkFixture
from ..adapters.options import notes_on_options, refuse_idle_gates
from ..probes.marker import BENCHMARK_MARKERS, is_gated
from ..probes.names import BISECT, MEASURER, WORKER


class Benchmarks:
    """The plugin that replaces pytest-benchmark and pytest-codspeed.

    Its fixtures override those of plugins, and a ``conftest.py`` may build on them.
    """

    def pytest_configure(self, config: pytest.Config) -> None:
        for name in BENCHMARK_MARKERS:
            config.addinivalue_line("markers", f"{name}(group=): measure and gate this test")
        # A worker has the ref's ini file, and a bisection chooses its own refs.
        if not any(map(config.pluginmanager.has_plugin, (WORKER, BISECT))):
            refuse_idle_gates(config)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            for note in notes_on_options(session.config):
                terminal.write_line(f"energy: {note}", yellow=True)

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        if config.getoption("benchmark_only", False) or config.getoption("codspeed", False):
            config.hook.pytest_deselected(items=[item for item in items if not is_gated(item)])
            items[:] = filter(is_gated, items)

    @pytest.fixture
    def benchmark(self, request: pytest.FixtureRequest) -> BenchmarkFixture:
        """Measure and gate ``benchmark(fn, *args)``."""
        return _fixture(request)

    @pytest.fixture
    def codspeed_benchmark(self, request: pytest.FixtureRequest) -> BenchmarkFixture:
        """The same as `benchmark`."""
        return _fixture(request)


def _fixture(request: pytest.FixtureRequest) -> BenchmarkFixture:
    measurer: Any = request.config.pluginmanager.get_plugin(MEASURER)
    return BenchmarkFixture(measurer.probe(request.node), request.node)
