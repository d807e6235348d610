"""Quantities as people type and read them."""

import re
from collections.abc import Mapping, Sequence

from ..runtime.system import math

JOULES = {
    "nJ": 1e-9, "uJ": 1e-6, "µJ": 1e-6, "μJ": 1e-6, "mJ": 1e-3, "J": 1.0, "kJ": 1e3, "MJ": 1e6,
    "mWh": 3.6, "Wh": 3600.0, "kWh": 3.6e6,
}  # fmt: skip
WATTS = {"uW": 1e-6, "µW": 1e-6, "μW": 1e-6, "mW": 1e-3, "W": 1.0, "kW": 1e3, "MW": 1e6}
BYTES = {
    "B": 1.0, "kB": 1e3, "KB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12,
    "KiB": 2.0**10, "MiB": 2.0**20, "GiB": 2.0**30, "TiB": 2.0**40,
}  # fmt: skip
COUNTS = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
SECONDS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0}

_QUANTITY = r"\s*((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(\S*)\s*"
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1.0, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n"))


def parse_quantity(value: object, units: Mapping[str, float]) -> float:
    """Turn a number in base units, or text such as ``"50 mJ"``, into a number."""
    match = re.fullmatch(_QUANTITY, str(value))
    if match and (not match[2] or match[2] in units) and math.isfinite(float(match[1])):
        return float(match[1]) * units.get(match[2], 1.0)
    raise ValueError(
        f"{value!r} is not a number of zero or more, alone or with a unit ({', '.join(units)})"
    )


def parse_tolerance(value: object) -> float:
    """Turn ``"5%"`` into 0.05."""
    match = re.fullmatch(_QUANTITY, str(value))
    if not match or match[2] != "%":
        raise ValueError(f"{value!r} is not a percentage of zero or more: write it like '5%'")
    return float(match[1]) / 100


def three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    if rounded == 0:
        return "0"
    return f"{rounded:.{max(0, 2 - math.floor(math.log10(abs(rounded))))}f}"


def _scale(value: float, prefixes: Sequence[tuple[float, str]] = _PREFIXES) -> tuple[float, str]:
    if value == 0:
        return 1.0, ""
    return next((p for p in prefixes if abs(value) >= p[0] * 0.9995), prefixes[-1])


def format_si(value: float | None, unit: str) -> str:
    if value is None:
        return "unknown"
    factor, prefix = _scale(value)
    return f"{three_digits(value / factor)} {prefix}{unit}".rstrip()


def format_count(count: float | None) -> str:
    if count and count % 1 and abs(count) < 100:
        return f"{count:.3g}"
    return f"{count:,.0f}" if count is not None and count < 1e4 else format_si(count, "")


def format_joules(joules: float | None, uncertainty: float | None = None) -> str:
    """``412 J ± 3``. An uncertainty too small to touch the digits shown is left out."""
    text = format_si(joules, "J")
    if joules is None or not uncertainty or uncertainty < abs(joules) * 5e-4:
        return text
    return f"{text} ± {float(f'{uncertainty / _scale(joules)[0]:.2g}'):g}"


def format_seconds(seconds: float | None) -> str:
    if seconds is not None and seconds >= 36_000:
        return f"{seconds / 3600:,.1f} h"
    if seconds is not None and seconds >= 999.5:
        return f"{seconds:,.0f} s"
    return format_si(seconds, "s")


def format_bytes(size: float | None) -> str:
    if size is None:
        return "unknown"
    for power, prefix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
        if abs(size) >= 2**power:
            return f"{three_digits(size / 2**power)} {prefix}B"
    return f"{size:.0f} B"


def format_change(ratio: float, decimals: int = 1) -> str:
    """1.05 as ``+5.0%``. Nobody can read hundreds of percent, so 237 is ``237×``."""
    return format_changes([ratio], decimals)[0]


def format_changes(ratios: Sequence[float], decimals: int = 1) -> list[str]:
    """Ratios that are read together: all as percentages, or all as factors."""
    if max(ratios) < 2.95:
        return [f"{ratio - 1:+.{decimals}%}" for ratio in ratios]
    return [_factor(ratio) for ratio in ratios]


def _factor(ratio: float) -> str:
    if ratio >= 1e6:
        return f"{ratio:.0e}×"
    return f"{ratio:,.{0 if ratio >= 99.95 else 1 if ratio >= 2.95 else 2}f}×"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
