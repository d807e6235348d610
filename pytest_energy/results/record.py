"""One result, as it stands in a results file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from itertools import chain, repeat
from typing import Any, get_args

from ..sources.protocol import Provenance, Reading
from ..warning import CodedWarning
from .blame import Blame
from .checks import BEST_TO_WORST, Check, Verdict, worst
from .commits import Commit, read_commit
from .fields import choice, number, numbers, objects, required, typed, whole
from .measurement import MEASUREMENT_FIELDS, Measurement, Window, utc_text
from .metrics import COUNTS, FORMAT_1, Comparable, Metric, Noise
from .profile import Profile
from .rules import Rules

_COUNT_FIELDS = (*(metric.name for metric in COUNTS), "kernels", "uncounted", "torch")

PROFILES = ("profile", "ref_profile")

Key = tuple[str, str, str]


@dataclass(frozen=True)
class Record:
    """A test's `figures` on one machine, with their history and their checks."""

    id: str
    machine: str
    figures: Measurement
    gated: bool = True
    """False for an ordinary test that was only measured along the way."""
    outcome: str | None = None
    rounds: int | None = None
    spread: float | None = None
    """How much the rounds' energy varied, as a share of it."""
    ran_after: Mapping[str, Any] = field(default_factory=dict)
    """The tests that had warmed its process: their `count`, and checksums of the `latest` ids."""
    source_changed: bool = False
    """Whether the test's own source differs from that of the git ref it was compared with."""
    params: Mapping[str, Any] = field(default_factory=dict)
    relative_to: Mapping[str, Any] = field(default_factory=dict)
    """Parameters that pick the sibling test to show this one as a ratio of."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    history: tuple[Mapping[str, Any], ...] = ()
    """Earlier saves, oldest first."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    """By the name of a metric or of its budget."""
    metrics: Mapping[str, Metric] = field(default_factory=lambda: FORMAT_1, repr=False)
    unknown: Mapping[str, Any] = field(default_factory=dict)
    """Fields that this version has no use for. They are written back as they came."""
    group: str | None = None
    """From the ``benchmark`` marker or fixture."""
    commit: Commit | None = None
    blame: tuple[Blame, ...] = ()
    """For each metric that regressed against a git ref, the largest growth first."""
    rules: Rules | None = None
    """None for a test that is not gated, and in files that were written without them."""

    @property
    def counts(self) -> Mapping[str, Any]:
        """The operation counts among the `figures`."""
        return {name: v for name, v in self.figures.others.items() if name in _COUNT_FIELDS}

    @property
    def key(self) -> Key:
        return self.id, self.figures.name or "", self.machine

    @property
    def label(self) -> str:
        return f"{self.id} ({self.figures.name})" if self.figures.name else self.id

    @property
    def verdict(self) -> Verdict | None:
        return worst(check.verdict for check in self.checks.values())

    @property
    def fails(self) -> bool:
        """Whether a check fails its test."""
        return any(check.fails for check in self.checks.values())

    def value(self, metric: str) -> float | None:
        value: float | None = self.figures.figure(metric)
        return value

    def metric_of(self, check: str) -> Metric:
        """What a check is about. A later version may have written one that we do not know."""
        found = (m for m in self.metrics.values() if check in (m.name, m.budget))
        return next(found, None) or Metric(check, check)

    def is_budget(self, check: str) -> bool:
        return self.metric_of(check).budget == check

    def judged_by(self, checks: Mapping[str, Check]) -> "Record":
        """With these checks, and one figure for each metric though several processes had one.

        A ratio is what was judged of a noisy figure, so there the old one is derived from it.
        """
        figures, aligned = self.figures, dict(checks)
        for name, check in checks.items():
            if self.metric_of(name).noise != "paired":
                if check.new is not None and check.new != self.value(name):
                    figures = figures.with_figure(name, check.new)
            elif check.ratio and (now := self.value(name)):
                aligned[name] = replace(check, old=now / check.ratio, new=now)
        return replace(self, figures=figures, checks=aligned)

    def history_entry(self) -> dict[str, Any]:
        windows, names = self.figures.windows, ("seconds", *self.metrics, "pace")
        return {
            "time": utc_text(windows[0].start) if windows else None,
            **({"commit": dict(self.commit)} if self.commit else {}),
            **{name: v for name in names if (v := self.figures.figure(name)) is not None},
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "name": self.figures.name,
            "machine": self.machine,
            **self.figures.to_dict(),
            "first_call": self.figures.figure("first_call"),
            "pace": self.figures.figure("pace"),
            "rounds": self.rounds,
            "spread": self.spread,
            "ran_after": dict(self.ran_after),
            "source_changed": self.source_changed,
            "gated": self.gated,
            "outcome": self.outcome,
            "group": self.group,
            "commit": self.commit and dict(self.commit),
            "params": dict(self.params),
            "relative_to": dict(self.relative_to),
            "extra": dict(self.extra),
            "history": [dict(entry) for entry in self.history],
            "rules": self.rules and dict(vars(self.rules)),
            "verdict": self.verdict,
            "blame": [dict(vars(row)) for row in self.blame],
            "checks": {name: dict(vars(check)) for name, check in self.checks.items()},
            **self.unknown,
        }

    @classmethod
    def from_dict(
        cls, data: Mapping[str, Any], metrics: Mapping[str, Metric] = FORMAT_1
    ) -> "Record":
        """Raises ValueError for a field that is missing or of the wrong kind."""
        figures = _figures(data, metrics)
        ran_after = typed(data, "ran_after", dict) or {}
        number(ran_after, "count")
        typed(ran_after, "latest", str)
        return cls(
            id=required(data, "id", str),
            machine=required(data, "machine", str),
            figures=figures,
            gated=typed(data, "gated", bool) is not False,
            outcome=typed(data, "outcome", str),
            rounds=whole(data, "rounds"),
            spread=number(data, "spread"),
            ran_after=ran_after,
            source_changed=bool(typed(data, "source_changed", bool)),
            params=typed(data, "params", dict) or {},
            relative_to=typed(data, "relative_to", dict) or {},
            extra=typed(data, "extra", dict) or {},
            history=tuple(_history_entry(e, metrics) for e in typed(data, "history", list) or ()),
            checks={
                name: _check({"new": data.get(name), **check})
                for name, check in objects(data, "checks").items()
            },
            metrics=metrics,
            group=typed(data, "group", str),
            commit=read_commit(data),
            rules=Rules(**data["rules"]) if data.get("rules") else None,
            blame=tuple(map(Blame.from_dict, typed(data, "blame", list) or ())),
            unknown={k: v for k, v in data.items() if k not in FIELDS and k not in figures.others},
        )


def metric_from_dict(name: str, data: Mapping[str, Any]) -> Metric:
    if name in FIELDS or not name.isidentifier():
        raise ValueError(f"{name!r} cannot be the name of an added metric")
    return Metric(
        name,
        required(data, "label", str),
        required(data, "unit", str),
        choice(data, "noise", get_args(Noise)),
        choice(data, "comparable", get_args(Comparable)),
        typed(data, "budget", str),
        number(data, "least_step") or 0.0,
        number(data, "least_tolerance") or 0.0,
    )


def _check(data: Mapping[str, Any]) -> Check:
    old, new, low, high, tolerance = (
        number(data, key) for key in ("old", "new", "low", "high", "tolerance")
    )
    verdict = choice(data, "verdict", BEST_TO_WORST)
    words = typed(data, "note", str), typed(data, "remedy", str)
    return Check(verdict, old, new, low, high, tolerance, *words, bool(data.get("blocks")))


def _check_values(data: Mapping[str, Any], metrics: Mapping[str, Metric]) -> None:
    for name in ("seconds", *metrics):
        number(data, name)
    if pace := typed(data, "pace", dict):
        required(pace, "seconds", dict)
        numbers(pace, "seconds")
        number(pace, "native_share")
        number(pace, "scatter")
        number(pace, "crowding")


def _history_entry(entry: object, metrics: Mapping[str, Metric]) -> Mapping[str, Any]:
    if not isinstance(entry, dict):
        raise ValueError(f"'history' should hold objects, not {entry!r:.40}")
    _check_values(entry, metrics)
    typed(entry, "time", str)
    read_commit(entry)
    return entry


def _epoch(text: str) -> float:
    moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _window(entry: object) -> Window:
    match entry:
        case [str(start), str(end), int(calls)] if calls > 0:
            return Window(_epoch(start), _epoch(end), calls)
    raise ValueError(f"a window should be [start, end, calls], not {entry!r:.80}")


def _figures(data: Mapping[str, Any], metrics: Mapping[str, Metric]) -> Measurement:
    if "joules" not in data:
        raise ValueError("'joules' is missing")
    _check_values(data, metrics)
    for name in ("kernels", "uncounted", "first_call"):
        numbers(data, name)
    typed(data, "torch", str)
    numbers(data, "recorded")
    for name in PROFILES:
        if profile := typed(data, name, dict):
            Profile.from_dict(profile)
    others = {
        *metrics,
        *_COUNT_FIELDS,
        *PROFILES,
        "recorded",
        "first_call",
        "pace",
        "queued_seconds",
    } - MEASUREMENT_FIELDS
    codes = chain(typed(data, "warning_codes", list) or (), repeat(""))
    return Measurement(
        name=typed(data, "name", str),
        seconds=number(data, "seconds") or 0.0,
        cpu_seconds=number(data, "cpu_seconds"),
        joules=number(data, "joules"),
        uncertainty=number(data, "uncertainty"),
        provenance=choice(data, "provenance", get_args(Provenance)),
        domains={
            name: Reading(
                number(reading, "joules"),
                number(reading, "uncertainty"),
                choice(reading, "provenance", get_args(Provenance)),
                required(reading, "source", str),
            )
            for name, reading in objects(data, "domains").items()
        },
        net_joules=number(data, "net_joules", signed=True),
        own_joules=number(data, "own_joules"),
        peak_memory=whole(data, "peak_memory"),
        peak_gpu_memory=whole(data, "peak_gpu_memory"),
        warnings=list(map(CodedWarning, typed(data, "warnings", list) or (), codes)),
        windows=[_window(entry) for entry in typed(data, "windows", list) or ()],
        unseen=numbers(data, "unseen"),
        others={name: v for name, v in data.items() if name in others and v is not None},
    )


_EMPTY = Record("", "", _figures({"joules": None, "provenance": "measured"}, {}))
FIELDS = frozenset(
    [*_EMPTY.to_dict(), *_COUNT_FIELDS, *PROFILES, *FORMAT_1, "recorded", "queued_seconds"]
)
"""The fields of a result that this version knows, whichever instruments there are."""
