"""Measure the joules and the memory that Python code takes.

PYTEST_DONT_REWRITE
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .errors import EnergyError as EnergyError
    from .errors import PowerLogError as PowerLogError
    from .errors import ResultsFileError as ResultsFileError
    from .errors import SourceError as SourceError
    from .instruments.protocol import Instrument as Instrument
    from .instruments.protocol import Observation as Observation
    from .instruments.registry import register_instrument as register_instrument
    from .logs.log import PowerLog as PowerLog
    from .logs.reading import read_power_log as read_power_log
    from .measuring.benchmark import benchmark as benchmark
    from .measuring.compare import Comparison as Comparison
    from .measuring.compare import compare as compare
    from .measuring.measure import measure as measure
    from .probes.fixture import EnergyFixture as EnergyFixture
    from .results.measurement import Benchmark as Benchmark
    from .results.measurement import Measurement as Measurement
    from .results.metrics import Metric as Metric
    from .results.profile import Profile as Profile
    from .results.trace import Trace as Trace
    from .sources.protocol import Domain as Domain
    from .sources.protocol import Reading as Reading
    from .sources.protocol import Sample as Sample
    from .sources.protocol import Source as Source
    from .sources.shared_state import close_sources as close_sources
    from .stats import Ratio as Ratio
    from .training.generation import profile_generation as profile_generation
    from .training.layers import profile_layers as profile_layers
    from .training.recorder import Recorder as Recorder
    from .warning import CodedWarning as CodedWarning
    from .workloads.adviser import advise as advise

__version__ = "0.2.0"

# pytest imports this package at every start, so the names are loaded when they are first used.
_EXPORTS = {
    "errors": ["EnergyError", "PowerLogError", "ResultsFileError", "SourceError"],
    "instruments.protocol": ["Instrument", "Observation"],
    "instruments.registry": ["register_instrument"],
    "logs.log": ["PowerLog"],
    "logs.reading": ["read_power_log"],
    "measuring.benchmark": ["benchmark"],
    "measuring.compare": ["Comparison", "compare"],
    "training.generation": ["profile_generation"],
    "training.layers": ["profile_layers"],
    "measuring.measure": ["measure"],
    "training.recorder": ["Recorder"],
    "probes.fixture": ["EnergyFixture"],
    "sources.shared_state": ["close_sources"],
    "results.measurement": ["Benchmark", "Measurement"],
    "results.metrics": ["Metric"],
    "results.profile": ["Profile"],
    "results.trace": ["Trace"],
    "sources.protocol": ["Domain", "Reading", "Sample", "Source"],
    "stats": ["Ratio"],
    "warning": ["CodedWarning"],
    "workloads.adviser": ["advise"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:
    _NEED_TORCH = {"advise", "profile_generation", "profile_layers"}
    __all__ = sorted(_MODULES.keys() - _NEED_TORCH)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    return value


def load_ipython_extension(shell: object) -> None:
    """``%load_ext pytest_energy`` calls this, to add the ``%%energy`` magic."""
    from .measuring.notebook import add_magic

    add_magic(shell)


def __dir__() -> list[str]:
    return [*globals()["__all__"], "__version__"]
