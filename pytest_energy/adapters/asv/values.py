"""The figures that a benchmark gives itself: the number of ``track_``, and the size of ``mem_``."""

import math
from collections.abc import Mapping
from statistics import median
from typing import Any

import pytest

from ...errors import EnergyError
from ...instruments.protocol import Instrument
from ...results.metrics import Metric

# A tracked number may be a time, so a stored one holds only on its own machine.
TRACKED = Metric("tracked", "tracked value", "", "floor", "machine")
OBJECT_SIZE = Metric("object_size", "object size", "B", "floor", "platform", repeats=True)


class Returned(Instrument):
    """Declares the two metrics. Their values come from the benchmarks, so it watches nothing."""

    metrics = (TRACKED, OBJECT_SIZE)
    watches = ()


def tracked_number(value: Any) -> float:
    """asv takes NaN for a skip, and also accepts a dict of samples."""
    try:
        number = float(median(value["samples"]) if isinstance(value, Mapping) else value)
    except (TypeError, ValueError, KeyError):
        raise EnergyError(f"it returned {value!r:.60}, which is not a number") from None
    if math.isnan(number):
        raise pytest.skip.Exception("it returned NaN")
    if not 0 <= number < 1e100:
        raise EnergyError(f"it returned {number}; only a finite number from 0 up can be gated")
    return number
