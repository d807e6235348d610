"""How a result's figures and history stand in a results file, and reading them from there."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from functools import cache
from itertools import chain, repeat
from typing import Annotated, Any

from msgspec import Meta, Struct, defstruct

from ..sources.protocol import Provenance, Reading
from ..warning import CodedWarning
from .codec import Amount, Count, Signed, convert
from .measurement import MEASUREMENT_FIELDS, Measurement, Window
from .profile import Profile

PROFILES = ("profile", "ref_profile")

_Amounts = dict[str, Amount | None]


class _Domain(Struct):
    provenance: Provenance
    source: str
    joules: Amount | None = None
    uncertainty: Amount | None = None


class _Figures(Struct):
    """The fields of a `Measurement`."""

    joules: Amount | None
    provenance: Provenance
    name: str | None = None
    seconds: Amount | None = None
    cpu_seconds: Amount | None = None
    uncertainty: Amount | None = None
    net_joules: Signed | None = None
    own_joules: Amount | None = None
    peak_memory: Amount | None = None
    peak_gpu_memory: Amount | None = None
    domains: dict[str, _Domain] | None = None
    warnings: list[str] | None = None
    warning_codes: list[str] | None = None
    windows: list[tuple[datetime, datetime, Annotated[int, Meta(gt=0, lt=2**62)]]] | None = None
    unseen: _Amounts | None = None


class _Pace(Struct):
    seconds: _Amounts
    native_share: Amount | None = None
    scatter: Amount | None = None
    crowding: Amount | None = None


class _Others(Struct):
    """What joins a measurement's `others` as it came, besides the metrics."""

    first_call: _Amounts | None = None
    pace: _Pace | None = None
    own_seconds: Amount | None = None
    recorded: _Amounts | None = None
    kernels: _Amounts | None = None
    uncounted: _Amounts | None = None
    torch: str | None = None
    profile: dict[str, Any] | None = None
    ref_profile: dict[str, Any] | None = None


OTHERS = frozenset(_Others.__struct_fields__)


class _Commit(Struct):
    id: str
    subject: str | None = None
    time: str | None = None
    depth: Count | None = None
    code: str | None = None


class _Save(Struct):
    """An entry of a history, besides the metrics."""

    time: str | None = None
    commit: _Commit | None = None
    seconds: Amount | None = None
    own_seconds: Amount | None = None
    pace: _Pace | None = None


class _RanAfter(Struct):
    count: Count | None = None
    latest: str | None = None


@cache
def _schema(metrics: tuple[str, ...]) -> Any:
    """For the parts of a result that are checked, and then kept as plain data."""
    # A metric's name need not be an identifier.
    names = {f"metric_{n}": name for n, name in enumerate(metrics) if name != "seconds"}
    values = [(field, Amount | None, None) for field in names]
    save: Any = defstruct("Save", values, bases=(_Save,), rename=names)
    further = [
        ("history", list[save] | None, None),
        ("commit", _Commit | None, None),
        ("ran_after", _RanAfter | None, None),
    ]
    return defstruct("Result", [*values, *further], bases=(_Others,), rename=names)


def _epoch(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def _whole(size: float | None) -> int | None:
    return None if size is None else round(size)


def read_figures(data: Mapping[str, Any], metrics: Iterable[str]) -> Measurement:
    """Raises a ValueError that names a field that is missing or of the wrong kind."""
    stored = convert(data, _Figures)
    convert(data, _schema(metrics := tuple(metrics)))
    for profile in filter(None, map(data.get, PROFILES)):
        Profile.from_dict(profile)
    others = OTHERS.union(metrics) - MEASUREMENT_FIELDS
    codes = chain(stored.warning_codes or (), repeat(""))
    return Measurement(
        name=stored.name,
        seconds=stored.seconds or 0.0,
        cpu_seconds=stored.cpu_seconds,
        joules=stored.joules,
        uncertainty=stored.uncertainty,
        provenance=stored.provenance,
        domains={
            name: Reading(domain.joules, domain.uncertainty, domain.provenance, domain.source)
            for name, domain in (stored.domains or {}).items()
        },
        net_joules=stored.net_joules,
        own_joules=stored.own_joules,
        peak_memory=_whole(stored.peak_memory),
        peak_gpu_memory=_whole(stored.peak_gpu_memory),
        warnings=list(map(CodedWarning, stored.warnings or (), codes)),
        windows=[Window(_epoch(start), _epoch(end), n) for start, end, n in stored.windows or ()],
        unseen=stored.unseen or {},
        others={
            name: value for name, value in data.items() if name in others and value is not None
        },
    )
