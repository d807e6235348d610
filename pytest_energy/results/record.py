"""One result, as it stands in a results file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from ..measuring.measurement import Measurement, Window, utc_text
from ..measuring.pace import Pace
from ..sources.protocol import Provenance, Reading
from .checks import BEST_TO_WORST, COUNTS, METRICS, Check, Verdict, worst
from .fields import choice, number, objects, required, typed, whole

_PROVENANCES: tuple[Provenance, ...] = ("measured", "estimated", "mixed")
_IN_HISTORY = ("seconds", *METRICS)
_COUNT_FIELDS = (*COUNTS, "kernels", "uncounted", "torch")

Key = tuple[str, str, str]


@dataclass(frozen=True)
class Record:
    id: str
    machine: str
    figures: Measurement
    gated: bool = True
    """False for an ordinary test that was only measured along the way."""
    outcome: str | None = None
    rounds: int | None = None
    spread: float | None = None
    """How much the rounds' energy varied, as a share of it."""
    pace: Pace | None = None
    source_changed: bool = False
    """Whether the test's own source differs from that of the git ref it was compared with."""
    counts: Mapping[str, Any] = field(default_factory=dict)
    """The operation counts of one call, where they were asked for."""
    params: Mapping[str, Any] = field(default_factory=dict)
    relative_to: Mapping[str, Any] = field(default_factory=dict)
    """Parameters that pick the sibling test to show this one as a ratio of."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    history: tuple[Mapping[str, Any], ...] = ()
    """Earlier saves, oldest first."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    unknown: Mapping[str, Any] = field(default_factory=dict)
    """Fields that this version has no use for. They are written back as they came."""

    @property
    def key(self) -> Key:
        return self.id, self.figures.name or "", self.machine

    @property
    def label(self) -> str:
        return f"{self.id} ({self.figures.name})" if self.figures.name else self.id

    @property
    def verdict(self) -> Verdict | None:
        return worst(check.verdict for check in self.checks.values())

    def value(self, metric: str) -> float | None:
        value: float | None = (
            self.counts.get(metric) if metric in COUNTS else getattr(self.figures, metric)
        )
        return value

    def history_entry(self) -> dict[str, Any]:
        windows = self.figures.windows
        return {
            "time": utc_text(windows[0].start) if windows else None,
            **{name: self.value(name) for name in _IN_HISTORY if self.counts or name not in COUNTS},
            "pace": self.pace and dict(vars(self.pace)),
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "name": self.figures.name,
            "machine": self.machine,
            **self.figures.to_dict(),
            **self.counts,
            "rounds": self.rounds,
            "spread": self.spread,
            "pace": self.pace and dict(vars(self.pace)),
            "source_changed": self.source_changed,
            "gated": self.gated,
            "outcome": self.outcome,
            "params": dict(self.params),
            "relative_to": dict(self.relative_to),
            "extra": dict(self.extra),
            "history": [dict(entry) for entry in self.history],
            "verdict": self.verdict,
            "checks": {name: dict(vars(check)) for name, check in self.checks.items()},
            **self.unknown,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Record":
        """Raises ValueError for a field that is missing or of the wrong kind."""
        figures = _figures(data)
        return cls(
            id=required(data, "id", str),
            machine=required(data, "machine", str),
            figures=figures,
            gated=typed(data, "gated", bool) is not False,
            outcome=typed(data, "outcome", str),
            rounds=whole(data, "rounds"),
            spread=number(data, "spread"),
            pace=pace_from_dict(data),
            source_changed=bool(typed(data, "source_changed", bool)),
            counts=_counts(data),
            params=typed(data, "params", dict) or {},
            relative_to=typed(data, "relative_to", dict) or {},
            extra=typed(data, "extra", dict) or {},
            history=tuple(map(_history_entry, typed(data, "history", list) or ())),
            checks={
                name: check_from_dict({"new": data.get(name), **check})
                for name, check in objects(data, "checks").items()
            },
            unknown={key: value for key, value in data.items() if key not in _KNOWN},
        )


def _counts(data: Mapping[str, Any]) -> dict[str, Any]:
    for name in COUNTS:
        number(data, name)
    for name in ("kernels", "uncounted"):
        for key in (table := typed(data, name, dict) or {}):
            number(table, key)
    typed(data, "torch", str)
    return {name: data[name] for name in _COUNT_FIELDS if data.get(name) is not None}


def pace_from_dict(data: Mapping[str, Any]) -> Pace | None:
    if not (pace := typed(data, "pace", dict)):
        return None
    times = required(pace, "seconds", dict)
    seconds = {name: number(times, name) or 0.0 for name in times}
    return Pace(seconds, number(pace, "native_share"), number(pace, "scatter"))


def check_from_dict(data: Mapping[str, Any]) -> Check:
    numbers = [number(data, key) for key in ("old", "new", "low", "high", "tolerance")]
    old, new, low, high, tolerance = numbers
    verdict = choice(data, "verdict", BEST_TO_WORST)
    return Check(verdict, old, new, low, high, tolerance, typed(data, "note", str))


def _history_entry(entry: object) -> Mapping[str, Any]:
    if not isinstance(entry, dict):
        raise ValueError(f"'history' should hold objects, not {entry!r:.40}")
    for name in _IN_HISTORY:
        number(entry, name)
    typed(entry, "time", str)
    pace_from_dict(entry)
    return entry


def _epoch(text: str) -> float:
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _window(entry: object) -> Window:
    match entry:
        case [str(start), str(end), int(calls)] if calls > 0:
            return Window(_epoch(start), _epoch(end), calls)
    raise ValueError(f"a window should be [start, end, calls], not {entry!r:.80}")


def _figures(data: Mapping[str, Any]) -> Measurement:
    if "joules" not in data:
        raise ValueError("'joules' is missing")
    return Measurement(
        name=typed(data, "name", str),
        seconds=number(data, "seconds") or 0.0,
        cpu_seconds=number(data, "cpu_seconds"),
        joules=number(data, "joules"),
        uncertainty=number(data, "uncertainty"),
        provenance=choice(data, "provenance", _PROVENANCES),
        domains={
            name: Reading(
                number(reading, "joules"),
                number(reading, "uncertainty"),
                choice(reading, "provenance", _PROVENANCES),
                required(reading, "source", str),
            )
            for name, reading in objects(data, "domains").items()
        },
        net_joules=number(data, "net_joules", signed=True),
        peak_memory=whole(data, "peak_memory"),
        peak_gpu_memory=whole(data, "peak_gpu_memory"),
        warnings=[str(warning) for warning in typed(data, "warnings", list) or ()],
        windows=[_window(entry) for entry in typed(data, "windows", list) or ()],
    )


_EMPTY = Record("", "", _figures({"joules": None, "provenance": "measured"}))
_KNOWN = frozenset([*_EMPTY.to_dict(), *_COUNT_FIELDS])
