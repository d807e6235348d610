"""The list of instruments."""

from typing import TypeVar

from ..errors import EnergyError
from ..results.metrics import BUILT_IN, Metric
from ..results.record import metric_from_dict
from .allocations import Allocations
from .allocations.sites import PassSites, WindowSites
from .energy.rounds import EnergyOfRounds
from .energy.window import EnergyOfWindow
from .memory import Memory
from .ops import Ops
from .pace import Pace
from .profile import PassProfiler, WindowProfiler
from .protocol import Instrument, Occasion, Setting
from .queueing import Queueing
from .trace import Tracer

T = TypeVar("T", bound=type[Instrument])

ADDED: list[type[Instrument]] = []


_SLOW: list[type[Instrument]] = [Ops, PassProfiler, PassSites, Allocations, WindowSites]
_OURS = [*_SLOW, Pace, Memory, Tracer, WindowProfiler, Queueing, EnergyOfWindow, EnergyOfRounds]
"""Outermost first: energy starts last and stops first, so it sees nothing of the others."""


def wanted(setting: Setting, occasion: Occasion) -> list[type[Instrument]]:
    kinds = ADDED + _OURS
    return [kind for kind in kinds if occasion in kind.watches and _may_be_wanted(kind, setting)]


def _may_be_wanted(kind: type[Instrument], setting: Setting) -> bool:
    try:
        return kind.is_wanted(setting)
    except Exception:  # its panel asks again, and tells what went wrong
        return True


def declared_metrics() -> dict[str, Metric]:
    return BUILT_IN | {metric.name: metric for kind in ADDED for metric in kind.metrics}


def register_instrument(instrument: T) -> T:
    """Have every later result measured by this `Instrument` too. It works as a class decorator.

    Under pytest, call it in ``conftest.py`` or in a plugin, which every worker process loads too.
    """
    ADDED[:] = [each for each in ADDED if repr(each) != repr(instrument)]  # it is imported again
    for metric in instrument.metrics:
        try:
            metric_from_dict(metric.name, vars(metric))
        except ValueError as error:
            raise EnergyError(f"{instrument.__name__}: {error}") from None
        if metric.name in declared_metrics():
            raise EnergyError(f"{instrument.__name__}: there is a metric {metric.name!r} already")
    ADDED.append(instrument)
    return instrument
