"""The modules and hooks of pytest-benchmark and pytest-codspeed, whether installed or not."""

import sys
from functools import partial
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from typing import Any

import pytest

from .benchmark_fixture import BenchmarkFixture

_PACKAGES = {"pytest_benchmark": ("fixture", "plugin"), "pytest_codspeed": ("plugin",)}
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


def replace_plugins(config: pytest.Config) -> None:
    """Switch both off before they are configured. A suite may still implement their hooks."""
    manager = config.pluginmanager
    for plugin in manager.get_plugins():
        if getattr(plugin, "__name__", "") in (f"{package}.plugin" for package in _PACKAGES):
            manager.unregister(plugin)
    specified = getattr(config.hook, "pytest_benchmark_update_json", None)
    if not (specified and specified.has_spec()):
        hooks: Any = SimpleNamespace(**{f"pytest_benchmark_{name}": _hook for name in _HOOKS})
        manager.add_hookspecs(hooks)


def _hook(
    config: Any, unit: Any, benchmarks: Any, best: Any, worst: Any, sort: Any, machine_info: Any,
    commit_info: Any, group_by: Any, include_data: Any, output_json: Any, benchmarksession: Any,
    compared_benchmark: Any,
) -> None:  # fmt: skip
    """Declares the arguments of all pytest-benchmark's hooks, which are never called."""
