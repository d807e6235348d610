"""From what a clock on the wall showed to seconds since the epoch.

Wall times are held as the seconds since the epoch that they would be in UTC. A zone of None is
this machine's.
"""

import contextlib
import re
import time
from array import array
from collections.abc import Collection
from datetime import datetime, timedelta, timezone, tzinfo
from itertools import pairwise

from .. import stats
from ..errors import PowerLogError

DAY = 86400
EPOCH = datetime(1970, 1, 1)
YEARS = range(1971, 3000)
_ROWS_AT_ONCE = 2048
_SLACK_SECONDS = 60
_NAMED = re.compile(
    r"((?:(?<![A-Za-z])(?:utc|gmt)|U[Tt][Cc]|GMT)(?: ?[-+] ?\d\d?(?::?\d\d)?)?)(?![A-Za-z])"
    r"|\b((?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[\w/-]+)"
)
ABBREVIATION = r"(?:[CEW]ES?T|MES?Z|MSK|(?:[ECMPAHN]|AK|A[ECW]|NZ)[SD]T|[BIJK]ST|HKT|SGT|SAST)"
_ABBREVIATED = re.compile(rf"(?<![A-Za-z]){ABBREVIATION}(?![A-Za-z])")


def parse_zone(value: str | tzinfo) -> tzinfo:
    if isinstance(value, tzinfo):
        return value
    if str(value).upper() in ("UTC", "GMT", "Z"):
        return timezone.utc
    if fixed := re.fullmatch(r"(?:UTC|GMT)?([-+])(\d\d?)(?::?(\d\d))?", str(value)):
        ahead = timedelta(hours=int(fixed[2]), minutes=int(fixed[3] or 0))
        return timezone(ahead if fixed[1] == "+" else -ahead)
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(str(value))
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{value!r} is not a zone such as Europe/Amsterdam or +01:00") from None


def zone_named_in(header: str, given: tzinfo | None) -> tzinfo | None:
    """As in ``Time (UTC+01:00)``. One like CET may or may not follow summer time."""
    if match := _NAMED.search(header):
        with contextlib.suppress(ValueError):
            return parse_zone(match[2] or match[1].upper().replace(" ", ""))
    if not given and (match := _ABBREVIATED.search(header)):
        raise PowerLogError(
            f"its times are in {match[0]}, which may or may not follow summer time: give "
            "timezone= (--timezone), such as Europe/Amsterdam, or +01:00 for a fixed one"
        )
    return None


def check_abbreviations(names: Collection[str], given: tzinfo | None) -> None:
    """Refuse times such as ``12:00 CST`` in an unknown zone: CST is in Chicago, and in China."""
    listed = " and ".join(sorted(names))
    if not given and not set(names) <= set(time.tzname):
        raise PowerLogError(
            f"its times are in {listed}, which is not this machine's zone and may stand for "
            "several: give timezone= (--timezone), such as America/Los_Angeles or -08:00"
        )
    if len(names) > 1 and isinstance(given, timezone):
        raise PowerLogError(
            f"its times are in {listed}, which no one offset fits: give timezone= (--timezone) by "
            "name, such as America/Los_Angeles"
        )


def to_epoch(moment: datetime, zone: tzinfo | None) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).timestamp()


def to_datetime(epoch: float, zone: tzinfo | None) -> datetime:
    return (EPOCH.replace(tzinfo=timezone.utc) + timedelta(seconds=epoch)).astimezone(zone)


def to_wall(epoch: float, zone: tzinfo | None) -> float:
    return (to_datetime(epoch, zone).replace(tzinfo=None) - EPOCH).total_seconds()


def _meanings(wall: float, zone: tzinfo | None) -> tuple[float, float]:
    """They differ only in an hour that the clocks repeat or skip."""
    moment = (EPOCH + timedelta(seconds=wall)).replace(tzinfo=zone)
    return moment.timestamp(), moment.replace(fold=1).timestamp()


def localize(times: "array[float]", zone: tzinfo | None, previous: float | None = None) -> None:
    """Convert wall times in place. In the hour that repeats, the order of the rows decides."""
    step = stats.median([b - a for a, b in pairwise(times[:200]) if a != b] or [1.0])
    for first in range(0, len(times), _ROWS_AT_ONCE):
        walls = times[first : first + _ROWS_AT_ONCE].tolist()
        ends = min(walls), max(walls)
        shifts = {round(epoch - wall) for wall in ends for epoch in _meanings(wall, zone)}
        if len(shifts) == 1 and ends[1] - ends[0] < 20 * DAY:
            if shift := float(shifts.pop()):
                times[first : first + len(walls)] = array("d", [wall + shift for wall in walls])
            previous = times[first + len(walls) - 1]
            continue
        for index, wall in enumerate(walls, first):
            early, late = _meanings(wall, zone)
            if late > early and previous is not None:
                early = _next_after(previous, step, (early, late))
            previous = times[index] = early


def _next_after(previous: float, step: float, choices: tuple[float, float]) -> float:
    def misfit(epoch: float) -> tuple[bool, float]:
        backwards = (epoch - previous) * (1 if step > 0 else -1) < -_SLACK_SECONDS
        return backwards, abs(epoch - previous - step)

    return min(choices, key=misfit)
