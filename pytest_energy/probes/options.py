"""Command-line options and ini keys, parsed once."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pytest

from ..measuring.schedules import Plan
from ..results.rules import DEFAULT_TOLERANCE
from ..sources.settings import interval_seconds
from ..text.units import SECONDS, parse_quantity, parse_tolerance

T = TypeVar("T")

DEFAULT_TIME_BUDGET = 30.0


def parse_seconds(value: object) -> float:
    return parse_quantity(value, SECONDS)


def _parse_intensity(value: object) -> float:
    return parse_quantity(value, {"g/kWh": 1.0})


def _is_current(value: object) -> bool:
    if value not in ("current", "ref"):
        raise ValueError(f"{value!r} is neither current nor ref")
    return value == "current"


def _parse_shard(value: object) -> tuple[int, int] | None:
    match = re.fullmatch(r"([0-9]{1,6})/([0-9]{1,6})", str(value).strip())
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise ValueError(f"{value!r} is not K/N with K from 1 to N, such as 2/4")
    return int(match[1]), int(match[2])


@dataclass(frozen=True)
class Options:
    """The options of one pytest run."""

    sources: tuple[str, ...]
    save: Path | None
    baseline: Path | None
    resume: Path | None
    against: str | None
    in_full: bool
    changed: bool
    shard: tuple[int, int] | None
    current_tests: bool
    build: str | None
    install: bool
    profile: bool
    accept: tuple[str, ...]
    time_budget: float
    grid_intensity: float | None
    reports: tuple[Path, ...]
    tolerance: float
    strict: bool
    require_measured: bool
    idle: bool
    min_time: float | None
    hold: float | None
    tick: float
    verbose: bool

    @property
    def benchmark_seconds(self) -> float:
        return Plan(self.min_time).seconds

    @property
    def outputs(self) -> list[Path]:
        """The files that the run writes."""
        return [path for path in (*self.reports, self.save, self.resume) if path]

    @property
    def compared_with(self) -> str | None:
        """The name of the old side, if there is one."""
        return self.against or (self.baseline.name if self.baseline else None)


def parse_options(config: pytest.Config, tolerance: float | None = None) -> Options:
    """`tolerance` is one that another plugin's option asks for. It outranks only our ini key."""

    def setting(key: str) -> Any:
        return config.getoption(key) or config.getini(key)

    def parsed(key: str, parse: Callable[[object], T], default: T) -> T:
        try:
            return parse(setting(key)) if setting(key) else default
        except ValueError as error:
            raise pytest.UsageError(f"--{key.replace('_', '-')}: {error}") from None

    def path(key: str, text: str) -> Path:
        """A path in an ini file is relative to that file."""
        ini_folder = config.inipath.parent if config.inipath else config.rootpath
        folder = config.invocation_params.dir if config.getoption(key) else ini_folder
        return (folder / Path(text).expanduser()).resolve()

    def optional_path(key: str) -> Path | None:
        return path(key, setting(key)) if setting(key) else None

    baseline, save = optional_path("energy_baseline"), optional_path("energy_save")
    is_first_save = baseline and baseline == save and not baseline.exists()
    if tolerance is None or config.getoption("energy_tolerance"):
        tolerance = parsed("energy_tolerance", parse_tolerance, DEFAULT_TOLERANCE)
    return Options(
        sources=tuple(setting("energy_sources") or ["auto"]),
        save=save,
        baseline=baseline,
        resume=optional_path("energy_resume"),
        against=setting("energy_against") or None,
        in_full=setting("energy_all"),
        changed=setting("energy_changed"),
        shard=parsed("energy_shard", _parse_shard, None),
        current_tests=parsed("energy_tests", _is_current, False),
        build=setting("energy_build") or None,
        install=setting("energy_install"),
        profile=setting("energy_profile"),
        accept=tuple(setting("energy_accept")),
        time_budget=parsed("energy_time_budget", parse_seconds, DEFAULT_TIME_BUDGET),
        grid_intensity=parsed("energy_grid_intensity", _parse_intensity, None),
        reports=tuple(path("energy_report", text) for text in setting("energy_report")),
        tolerance=tolerance,
        strict=setting("energy_strict") and not is_first_save,
        require_measured=setting("energy_require_measured"),
        idle=setting("energy_idle"),
        min_time=parsed("energy_min_time", parse_seconds, None),
        hold=parsed("energy_hold", parse_seconds, None),
        tick=parsed("energy_tick", lambda value: interval_seconds(str(value)), 1.0),
        verbose=config.option.verbose > 0,
    )
