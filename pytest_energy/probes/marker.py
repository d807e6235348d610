"""Which tests are gated, and the arguments of ``@pytest.mark.energy``."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from ..errors import EnergyError
from ..instruments.registry import declared_metrics
from ..measuring.schedules import Plan
from ..results.rules import Rules
from ..text.units import parse_tolerance
from .names import BENCHMARKS
from .options import Options, parse_seconds
from .parameters import siblings_parameters
from .private import definitions_of

FIXTURES = ("energy", "benchmark", "codspeed_benchmark")
BENCHMARK_MARKERS = ("benchmark", "codspeed_benchmark")
_OUR_FIXTURES_MODULES = ("pytest_energy.plugin", "pytest_energy.plugin.benchmarks")

Ratios = float | Mapping[str | None, float]
"""One limit for every candidate, or each one's by its name."""


def uses_fixture(item: pytest.Item) -> bool:
    """Whether it asks for a fixture of ours, and not for a parameter or a fixture of that name."""
    names = getattr(item, "fixturenames", ())
    return any(name in names and _is_ours(item, name) for name in FIXTURES)


def _is_ours(item: pytest.Item, name: str) -> bool:
    for definition in reversed(definitions_of(item, name)):
        if definition.func.__module__ in _OUR_FIXTURES_MODULES:
            return True
        if name not in definition.argnames:  # an override may build on ours
            break
    return False


def _benchmark_marks(item: pytest.Item) -> list[pytest.Mark]:
    return [mark for mark in item.iter_markers() if mark.name in BENCHMARK_MARKERS]


def is_gated(item: pytest.Item) -> bool:
    if uses_fixture(item) or item.get_closest_marker("energy"):
        return True
    return item.config.pluginmanager.has_plugin(BENCHMARKS) and bool(_benchmark_marks(item))


def is_benchmark(item: pytest.Item) -> bool:
    """Whether it seems written for pytest-benchmark or CodSpeed."""
    names = getattr(item, "fixturenames", ())
    return any(name in names for name in BENCHMARK_MARKERS) or bool(_benchmark_marks(item))


def group_of(item: pytest.Item) -> object:
    """The marker's other arguments tune its own plugin's timing loop, so they mean nothing here."""
    return next((m.kwargs["group"] for m in _benchmark_marks(item) if "group" in m.kwargs), None)


def _siblings_parameters(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"{value!r} is not a dict of parameters, such as {{'method': 'dense'}}")
    return {str(key): item for key, item in value.items()}


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is not True or False")
    return value


def _path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"{value!r} is not a path")
    return Path(value)


def _ratio(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e100:
        raise ValueError(f"{value!r} is not a number above zero, such as 0.6")
    return value


def _ratios(value: object) -> Ratios:
    if isinstance(value, Mapping) and value:
        return {name: _ratio(each) for name, each in value.items()}
    return _ratio(value)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "first_call": _flag,
    "memory": _flag,
    "exclusive": _flag,
    "ops": _flag,
    "counts_from": _path,
    "tolerance": parse_tolerance,
    "rounds": lambda value: Plan(rounds=value).rounds,
    "min_time": parse_seconds,
    "relative_to": _siblings_parameters,
}


@dataclass(frozen=True)
class Marker:
    """The arguments of a test's ``energy`` markers, merged and parsed."""

    budgets: Mapping[str, float] = field(default_factory=dict)
    ratios: Mapping[str, Ratios] = field(default_factory=dict)
    """By the marker's keyword, as the `budgets` are."""
    first_call: bool = True
    memory: bool = True
    exclusive: bool = False
    ops: bool = False
    counts_from: Path | None = None
    tolerance: float | None = None
    rounds: int | None = None
    min_time: float | None = None
    relative_to: Mapping[str, Any] = field(default_factory=dict)

    def rules(self, options: Options) -> Rules:
        """What the test is held to, as yet with nothing accepted."""
        tolerance = options.tolerance if self.tolerance is None else self.tolerance
        is_own = self.tolerance is not None
        return Rules(tolerance, is_own, self.budgets, self.first_call, strict=options.strict)

    def ratios_of(self, candidate: str | None) -> dict[str, float]:
        limits = {
            keyword: given.get(candidate) if isinstance(given, Mapping) else given
            for keyword, given in self.ratios.items()
        }
        return {keyword: limit for keyword, limit in limits.items() if limit is not None}

    def check_ratios(self, candidates: Collection[str | None]) -> None:
        """A ratio budget that no candidate takes up would pass without a look."""
        for keyword, given in self.ratios.items():
            if not candidates:
                raise EnergyError(
                    f"{keyword} needs energy.compare() with two candidates or more, or "
                    "energy.benchmark(fn, reference=...)"
                )
            for name in given if isinstance(given, Mapping) else ():
                if name not in candidates:
                    raise EnergyError(
                        f"{keyword} names {name!r}, but the candidates after the first are "
                        + ", ".join(map(repr, candidates))
                    )


_MARKER = pytest.StashKey[tuple[int, Marker]]()


def read_marker(item: pytest.Item) -> Marker:
    """It is parsed once, at collection, unless a fixture adds another marker later."""
    marks = list(item.iter_markers("energy"))
    if _MARKER not in item.stash or item.stash[_MARKER][0] != len(marks):
        # pytest lists those of a `pytest.param` after the function's, though they are closer.
        of_case = getattr(getattr(item, "callspec", None), "marks", ())
        marks.sort(key=lambda mark: mark not in of_case)
        item.stash[_MARKER] = len(marks), _merged(marks, item)
    return item.stash[_MARKER][1]


def _merged(marks: list[pytest.Mark], item: pytest.Item) -> Marker:
    """Those of the module, the class, the test and its case; the closest wins."""
    limits = {m.budget: m.parse for m in declared_metrics().values() if m.budget}
    shares = {m.ratio_budget: _ratios for m in declared_metrics().values() if m.ratio_budget}
    parsers = limits | shares | _PARSERS
    values: dict[str, Any] = {}
    for mark in reversed(marks):
        if mark.args or not set(mark.kwargs) <= set(parsers):
            wrong = mark.args[0] if mark.args else min(set(mark.kwargs) - set(parsers))
            raise ValueError(
                f"pytest.mark.energy does not take {wrong!r}; its keywords are "
                + ", ".join(parsers)
            )
        for name, value in mark.kwargs.items():
            try:
                values[name] = None if value is None else parsers[name](value)
            except ValueError as error:
                raise ValueError(f"pytest.mark.energy({name}=...): {error}") from None
    given = {name: value for name, value in values.items() if value is not None}
    budgets = {name: given.pop(name) for name in limits if name in given}
    ratios = {name: given.pop(name) for name in shares if name in given}
    if "relative_to" in given:
        given["relative_to"] = siblings_parameters(item, given["relative_to"])
    if "counts_from" in given:
        given["counts_from"] = (item.path.parent / given["counts_from"]).resolve()
    if "max_macs" in budgets or "counts_from" in given:
        given.setdefault("ops", True)
    if "max_macs" in budgets and not given["ops"]:
        raise ValueError("pytest.mark.energy: max_macs needs counts, and ops=False turns them off")
    return Marker(budgets, ratios, **given)
