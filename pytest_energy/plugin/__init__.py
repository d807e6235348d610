"""The pytest entry point. It is imported at every start, so it loads the rest only on demand.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

from argparse import SUPPRESS

import pytest

from ..probes.names import BENCHMARKS, MEASURER

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Generator

    from ..probes.fixture import EnergyFixture

# Each option has an ini key of the same name: (option, metavar or None for a flag, help).
_OPTIONS = (
    ("energy", None, "measure the energy and memory of tests"),
    ("energy-benchmarks", None, "also gate the tests written for pytest-benchmark or CodSpeed"),
    ("energy-save", "FILE", "merge this run into a baseline file"),
    ("energy-baseline", "FILE", "fail the tests that regressed against this file"),
    ("energy-against", "REF", "fail the tests that regressed against this git ref, both run now"),
    ("energy-all", None, "compare every test with the ref in full, even if the change misses it"),
    ("energy-changed", None, "also gate changed functions, through ordinary tests, and imports"),
    ("energy-shard", "K/N", "run the K-th of N shares of the tests, for `pytest-energy merge`"),
    ("energy-tests", "WHOSE", "current: run today's test files on the ref too (default: ref)"),
    ("energy-build", "COMMAND", "run this in the ref's tree first, as to compile extensions"),
    ("energy-install", None, "install the ref with its own dependencies, through uv"),
    ("energy-resume", "FILE", "note finished tests in this file, and skip those that it holds"),
    ("energy-time-budget", "SECONDS", "how long --energy-against may try a result (default: 30)"),
    ("energy-grid-intensity", "G_PER_KWH", "report CO2 for this many grams a kWh"),
    ("energy-tolerance", "PERCENT", "the growth that is allowed (default: 5%)"),
    ("energy-strict", None, "also fail results that are new, or whose interval is wide"),
    ("energy-require-measured", None, "refuse to run on estimates"),
    ("energy-profile", None, "keep a profile of each gated result, for the HTML report"),
    ("energy-idle", None, "also report the energy above the idle power"),
    ("energy-min-time", "SECONDS", "how long each benchmark runs (default: 0.5)"),
    ("energy-hold", "SECONDS", "for a slow logger, hold each benchmark's load this long"),
    ("energy-tick", "SECONDS", "the logger's interval, which held loads align to (default: 1)"),
)
_REPEATABLE = (
    ("energy-source", "energy_sources", "SOURCE", "where figures come from (default: auto)"),
    (
        "energy-accept",
        "energy_accept",
        "GLOB",
        "let these tests through if they regress or go uncompared",
    ),
    ("energy-report", "energy_report", "FILE", "write a .json, .csv, .md or .html report"),
)
# On the command line these make no sense without measuring. In an ini file they wait for it.
_IMPLY_ENERGY = (
    "energy",
    "energy_asv",
    "energy_benchmarks",
    "energy_profile",
    "energy_save",
    "energy_baseline",
    "energy_against",
    "energy_changed",
    "energy_report",
    "energy_resume",
    "energy_shard",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("energy", "energy and memory")
    for option, metavar, text in _OPTIONS:
        if metavar:
            group.addoption(f"--{option}", metavar=metavar, help=text.replace("%", "%%"))
            parser.addini(option.replace("-", "_"), text)
        else:
            group.addoption(f"--{option}", action="store_true", help=text)
            parser.addini(option.replace("-", "_"), text, type="bool", default=False)
    for option, key, metavar, text in _REPEATABLE:
        group.addoption(
            f"--{option}", dest=key, action="append", metavar=metavar, help=f"{text}; repeatable"
        )
        parser.addini(key, f"{text}; one a line", type="linelist")
    text = "measure and gate the benchmarks of an asv suite (default: find its asv.conf.json)"
    group.addoption("--energy-asv", nargs="?", const="auto", metavar="CONFIG", help=text)
    group.addoption("--energy-asv-folder", help=SUPPRESS)
    parser.addini("energy_asv", "where --energy-asv finds asv.conf.json")
    group.addoption(
        "--no-energy", action="store_true", help="measure nothing, whatever else is set"
    )


def _is_on(config: pytest.Config, options: object) -> bool:
    given = vars(options)
    wanted = any(map(given.get, _IMPLY_ENERGY)) or config.getini("energy")
    return bool(wanted and not given.get("no_energy"))


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    options = early_config.known_args_namespace
    if options.energy_asv:
        from .asv import keep_paths_apart

        keep_paths_apart(args)
    asked = options.energy_benchmarks or early_config.getini("energy_benchmarks")
    if not (asked and _is_on(early_config, options)):
        return (yield)
    from ..adapters.options import accept_options
    from ..adapters.plugins import replace_plugins, supply_modules
    from .benchmarks import Benchmarks

    supply_modules(early_config)
    yield
    replace_plugins(early_config)
    accept_options(early_config, parser, args)
    early_config.pluginmanager.register(Benchmarks(), BENCHMARKS)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "energy(max_joules=, max_seconds=, max_memory=, max_gpu_memory=, max_leak=, max_macs=, "
        "ops=, counts_from=, tolerance=, rounds=, min_time=, relative_to=, first_call=, "
        "memory=, exclusive=): with --energy, measure and gate this test",
    )
    if config.option.energy_asv and not config.getoption("help", False):
        from . import asv

        asv.start(config)
    only_listing = config.getoption("collectonly", False) or config.getoption("help", False)
    if _is_on(config, config.option) and not only_listing:
        from .session import start

        start(config)


@pytest.fixture
def energy(request: pytest.FixtureRequest) -> EnergyFixture:
    """Benchmark a call with ``energy(fn, *args)``, or a block with ``energy.measure()``."""
    from ..probes.fixture import EnergyFixture

    measurer = request.config.pluginmanager.get_plugin(MEASURER)
    return EnergyFixture(measurer.probe(request.node) if measurer else None)
