"""The list of instruments."""

from functools import cache
from typing import TypeVar

from ..errors import EnergyError
from ..results.metrics import FORMAT_1, Metric
from .energy.window import EnergyOfWindow
from .memory import Memory
from .protocol import Instrument, Occasion, Setting

T = TypeVar("T", bound=type[Instrument])

ADDED: list[type[Instrument]] = []


@cache
def _built_in(plain_window: bool) -> list[type[Instrument]]:
    """Outermost first: energy starts last and stops first, so it sees nothing of the others."""
    if plain_window:  # a script's first window should not wait for the imports below
        return [Memory, EnergyOfWindow]
    from .allocations import Allocations
    from .allocations.sites import PassSites, WindowSites
    from .energy.rounds import EnergyOfRounds
    from .ops import Ops
    from .pace import Pace
    from .profile import PassProfiler, WindowProfiler
    from .trace import Tracer

    slow: list[type[Instrument]] = [Ops, PassProfiler, PassSites, Allocations, WindowSites]
    return [*slow, Pace, Memory, Tracer, WindowProfiler, EnergyOfWindow, EnergyOfRounds]


def wanted(setting: Setting, occasion: Occasion) -> list[type[Instrument]]:
    is_plain = not (setting.paced or setting.profile_windows or setting.trace or setting.sites)
    kinds = ADDED + _built_in(occasion == "window" and is_plain)
    return [kind for kind in kinds if occasion in kind.watches and kind.is_wanted(setting)]


def declared_metrics() -> dict[str, Metric]:
    return FORMAT_1 | {m.name: m for kind in _built_in(False) + ADDED for m in kind.metrics}


def register_instrument(instrument: T) -> T:
    """Have every later result measured by this `Instrument` too. It works as a class decorator.

    Under pytest, call it in ``conftest.py`` or in a plugin, which every worker process loads too.
    """
    from ..results.record import metric_from_dict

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
