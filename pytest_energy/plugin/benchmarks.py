"""``--energy-benchmarks``: standing in for pytest-benchmark and pytest-codspeed.

A suite may name their fixtures, markers, options, hooks and modules, whether they are installed or
not. All of those are accepted here.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

import pytest

from ..adapters.benchmark_fixture import BenchmarkFixture
from ..probes.marker import BENCHMARK_MARKERS, is_gated
from ..probes.names import MEASURER

_PACKAGES = {"pytest_benchmark": ("fixture", "plugin"), "pytest_codspeed": ("plugin",)}
_FLAGS = ("disable-gc", "skip", "disable", "enable", "only", "autosave", "save-data", "verbose",
          "quiet")  # fmt: skip
_VALUE_IS_OPTIONAL = ("warmup", "compare", "histogram", "cprofile-dump")
_HOOKS = (
    "scale_unit", "generate_machine_info", "update_machine_info", "generate_commit_info",
    "update_commit_info", "group_stats", "generate_json", "update_json", "compare_machine_info",
)  # fmt: skip


def supply_modules(config: pytest.Config) -> None:
    """Suites import `BenchmarkFixture` for their annotations."""
    for package, inner in _PACKAGES.items():
        if package in sys.modules or find_spec(package):
            continue
        for name in (package, *(f"{package}.{each}" for each in inner)):
            module = module_from_spec(ModuleSpec(name, None, is_package=name == package))
            vars(module)["BenchmarkFixture"] = BenchmarkFixture
            sys.modules[name] = module
            if name != package:
                setattr(sys.modules[package], name.partition(".")[2], module)
            config.add_cleanup(partial(sys.modules.pop, name, None))  # type: ignore[arg-type]


def replace_plugins(config: pytest.Config, parser: pytest.Parser, args: Sequence[str]) -> None:
    """Before they are configured. Their options stay, and no longer do anything."""
    manager = config.pluginmanager
    for plugin in manager.get_plugins():
        if getattr(plugin, "__name__", "") in (f"{package}.plugin" for package in _PACKAGES):
            manager.unregister(plugin)
    specified = getattr(config.hook, "pytest_benchmark_update_json", None)
    if not (specified and specified.has_spec()):
        hooks: Any = SimpleNamespace(**{f"pytest_benchmark_{name}": _hook for name in _HOOKS})
        manager.add_hookspecs(hooks)
    unknown = parser.parse_known_and_unknown_args(args)[1]
    for option in sorted({word.partition("=")[0] for word in unknown}):
        name = option.removeprefix("--benchmark-")
        if option == "--codspeed" or name in _FLAGS:
            parser.addoption(option, action="store_true")
        elif option.startswith(("--benchmark-", "--codspeed-")):
            parser.addoption(option, nargs="?" if name in _VALUE_IS_OPTIONAL else None)


def _hook(
    config: Any, unit: Any, benchmarks: Any, best: Any, worst: Any, sort: Any, machine_info: Any,
    commit_info: Any, group_by: Any, include_data: Any, output_json: Any, benchmarksession: Any,
    compared_benchmark: Any,
) -> None:  # fmt: skip
    """Declares the arguments of all pytest-benchmark's hooks, which are never called."""


class Benchmarks:
    """Its fixtures override those of plugins, and a ``conftest.py`` may build on them."""

    def pytest_configure(self, config: pytest.Config) -> None:
        for name in BENCHMARK_MARKERS:
            config.addinivalue_line("markers", f"{name}(group=): measure and gate this test")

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
