"""The options of pytest-benchmark and pytest-codspeed. None that sets up a gate is ignored."""

import os
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

import pytest

from ..text.units import parse_tolerance

_COMPARE_FAIL = "--benchmark-compare-fail"
_FLAGS = ("disable-gc", "skip", "disable", "enable", "only", "autosave", "save-data", "verbose",
          "quiet")  # fmt: skip
_WITH_VALUE = (
    "min-time", "max-time", "min-rounds", "precision", "confidence", "timer", "save", "json",
    "calibration-precision", "warmup-iterations", "cprofile", "cprofile-loops", "cprofile-top",
    "sort", "group-by", "columns", "name", "time-unit", "storage", "netrc",
)  # fmt: skip
_VALUE_IS_OPTIONAL = ("warmup", "compare", "histogram", "csv", "cprofile-dump")
_OF_CODSPEED = ("mode", "warmup-time", "max-time", "max-rounds")
_OPTIONS: dict[str, dict[str, str]] = {
    **{f"--benchmark-{name}": {"action": "store_true"} for name in _FLAGS},
    **{f"--benchmark-{name}": {} for name in _WITH_VALUE},
    **{f"--benchmark-{name}": {"nargs": "?"} for name in _VALUE_IS_OPTIONAL},
    **{f"--codspeed-{name}": {} for name in _OF_CODSPEED},
    "--codspeed": {"action": "store_true"},
    _COMPARE_FAIL: {"nargs": "+"},
}
_REPLACED_BY = {
    "--benchmark-json": "--energy-report",
    "--benchmark-save": "--energy-save",
    "--benchmark-autosave": "--energy-save",
    "--benchmark-compare": "--energy-baseline",
}
_TIMING_DEFAULTS = {"min_time": 5e-6, "max_time": 1.0, "min_rounds": 5}
_TYPICAL_TIMES = ("min", "mean", "median")
_GIVEN, _LIMITS = pytest.StashKey[set[str]](), pytest.StashKey[list[str]]()


def accept_options(config: pytest.Config, parser: pytest.Parser, args: Sequence[str]) -> None:
    """Add those in `args` that no installed plugin has added. A misspelt one stays an error."""
    unknown = parser.parse_known_and_unknown_args(args)[1]
    for option in sorted(_names(unknown) & _OPTIONS.keys()):
        parser.addoption(option, **_OPTIONS[option])
    # pytest-benchmark's own option keeps only the last of several.
    limits = ArgumentParser(add_help=False, allow_abbrev=False)
    limits.add_argument(_COMPARE_FAIL, dest="limits", nargs="*", action="extend", default=[])
    config.stash[_LIMITS] = limits.parse_known_args(args)[0].limits
    config.stash[_GIVEN] = _names(args)


def _names(args: Sequence[str]) -> set[str]:
    return {word.partition("=")[0] for word in args}


def timing_options(item: pytest.Item) -> dict[str, Any]:
    """How long and how finely ``benchmark.stats`` is timed: by the marker, or else the options."""
    marker = item.get_closest_marker("benchmark")
    options = {}
    for name, default in _TIMING_DEFAULTS.items():
        given = item.config.getoption(f"benchmark_{name}", None) or default
        options[name] = type(default)(marker.kwargs.get(name, given) if marker else given)
    return options


def tolerance_asked(config: pytest.Config) -> float | None:
    """The strictest percentage in ``--benchmark-compare-fail``, as a share; None without it."""
    return min(map(_tolerance, config.stash.get(_LIMITS, [])), default=None)


def _tolerance(limit: str) -> float:
    field, _, amount = limit.partition(":")
    try:
        if field in _TYPICAL_TIMES:
            return parse_tolerance(amount)
    except ValueError:
        pass
    raise pytest.UsageError(
        f"{_COMPARE_FAIL}={limit} cannot be gated under --energy-benchmarks, which takes a "
        "percentage of min, mean or median. Use --energy-tolerance=5% for growth, or "
        "@pytest.mark.energy(max_seconds=...) for a limit in seconds"
    )


def refuse_idle_gates(config: pytest.Config) -> None:
    """Raise a UsageError where a gate that the team relies on would pass without a look."""
    sides = ("energy_against", "energy_baseline")
    compares = any(config.getoption(key) or config.getini(key) for key in sides)
    if tolerance_asked(config) is not None and not compares:
        raise pytest.UsageError(
            f"{_COMPARE_FAIL} has nothing to compare with, since --energy-benchmarks does not read "
            "pytest-benchmark's saved runs. Add --energy-against=REF, or --energy-baseline=FILE "
            "with a file from --energy-save"
        )
    report = config.getoption("benchmark_json", None)
    if isinstance(report, str | os.PathLike) and os.path.isfile(report) and os.path.getsize(report):
        raise pytest.UsageError(
            f"--benchmark-json is not written under --energy-benchmarks, so whatever reads "
            f"{report} would get an earlier run's figures. Use --energy-report=FILE.json instead"
        )
    if "CODSPEED_ENV" in os.environ:
        raise pytest.UsageError(
            "CodSpeed's runner started this run (CODSPEED_ENV is set), and would get no results "
            "under --energy-benchmarks. Add --no-energy here, and measure energy in another step"
        )


def notes_on_options(config: pytest.Config) -> list[str]:
    """A line for each given option whose file or comparison the user will look for in vain."""
    return [
        f"{theirs} has no effect under --energy-benchmarks; {ours} takes its place"
        for theirs, ours in _REPLACED_BY.items()
        if theirs in config.stash[_GIVEN]
    ]
