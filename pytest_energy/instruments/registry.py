"""The list of instruments."""

from typing import TypeVar

from ..errors import EnergyError
from ..results.metrics import FORMAT_1, Metric
from .energy.rounds import EnergyOfRounds
from .energy.window import EnergyOfWindow
from .memory import Memory
from .ops import Ops
from .pace import Pace
from .protocol import Instrument

T = TypeVar("T", bound=type[Instrument])

INSTRUMENTS: list[type[Instrument]] = [Ops, Pace, Memory, EnergyOfWindow, EnergyOfRounds]
"""Outermost first: energy starts last and stops first, so it sees nothing of the others."""


def register_instrument(instrument: T) -> T:
    """Have every later result measured by this `Instrument` too. It works as a class decorator.

    Under pytest, call it in ``conftest.py`` or in a plugin, which every worker process loads too.
    """
    from ..results.record import metric_from_dict

    others = [each for each in INSTRUMENTS if repr(each) != repr(instrument)]  # imported again
    for metric in instrument.metrics:
        try:
            metric_from_dict(metric.name, vars(metric))
        except ValueError as error:
            raise EnergyError(f"{instrument.__name__}: {error}") from None
        if any(metric.name == taken.name for each in others for taken in each.metrics):
            raise EnergyError(f"{instrument.__name__}: there is a metric {metric.name!r} already")
    INSTRUMENTS[:] = [instrument, *others]
    return instrument


def declared_metrics() -> dict[str, Metric]:
    return FORMAT_1 | {m.name: m for each in reversed(INSTRUMENTS) for m in each.metrics}
