"""Measure the joules and the memory that Python code takes.

PYTEST_DONT_REWRITE
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .errors import EnergyError, PowerLogError, ResultsFileError, SourceError
    from .logs.log import PowerLog
    from .logs.reading import read_power_log
    from .measuring.benchmark import benchmark
    from .measuring.compare import Comparison, Ratio, compare
    from .measuring.measure import measure
    from .measuring.measurement import Benchmark, Measurement
    from .measuring.meter import close_sources
    from .plugin.fixture import EnergyFixture
    from .sources.protocol import Domain, Reading, Sample, Source
    from .workloads.adviser import advise as advise

__version__ = "0.1.0"

# pytest imports this package at every start, so the names are loaded when they are first used.
_MODULES = {
    "Benchmark": "measuring.measurement",
    "Comparison": "measuring.compare",
    "Domain": "sources.protocol",
    "EnergyError": "errors",
    "EnergyFixture": "plugin.fixture",
    "Measurement": "measuring.measurement",
    "PowerLog": "logs.log",
    "PowerLogError": "errors",
    "Ratio": "measuring.compare",
    "Reading": "sources.protocol",
    "ResultsFileError": "errors",
    "Sample": "sources.protocol",
    "Source": "sources.protocol",
    "SourceError": "errors",
    "advise": "workloads.adviser",  # not in __all__, since it needs torch
    "benchmark": "measuring.benchmark",
    "close_sources": "measuring.meter",
    "compare": "measuring.compare",
    "measure": "measuring.measure",
    "read_power_log": "logs.reading",
}

__all__ = [
    "Benchmark",
    "Comparison",
    "Domain",
    "EnergyError",
    "EnergyFixture",
    "Measurement",
    "PowerLog",
    "PowerLogError",
    "Ratio",
    "Reading",
    "ResultsFileError",
    "Sample",
    "Source",
    "SourceError",
    "benchmark",
    "close_sources",
    "compare",
    "measure",
    "read_power_log",
]


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
