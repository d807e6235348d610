"""Made-up results, for the tests of whatever reads them."""

import pytest

from pytest_energy.reports import html, markdown, terminal
from pytest_energy.results.checks import Check
from pytest_energy.results.file import Results
from pytest_energy.results.measurement import Measurement, Window
from pytest_energy.results.metrics import BUILT_IN, SECONDS
from pytest_energy.results.record import Record
from pytest_energy.sources.protocol import Reading

REGRESSED = Check("regressed", 1.0, 2.0, 1.8, 2.2, 0.05)
PASSED = Check("pass", 1.0, 1.0, 0.98, 1.02, 0.05)
UNBUILT = Check(
    "inconclusive", note="main did not build its extension", remedy="pass --energy-build",
    blocks=True,
)  # fmt: skip
TIMED = BUILT_IN | {SECONDS.name: SECONDS}
AWKWARD = [
    "a/b::c", "=1+1", "<b>", "a|b", "a\\|b", "`a``", "@user", "a\nb", "x" * 300, '"><script>',
    "</details>", "\x1b[2J\0", "\udc80",
]  # fmt: skip


def record(id="t", joules=2.0, *, start=0, calls=1, check=None, **fields):
    """`fields` may be those of a record or of its figures."""
    own = {name: fields.pop(name) for name in list(fields) if name in Record.__dataclass_fields__}
    figures = {
        "name": None, "seconds": 1.0, "cpu_seconds": 1.0, "joules": joules, "uncertainty": 0.0,
        "provenance": "measured", "domains": {},
        "windows": [Window(1.7e9 + start, 1.7e9 + start + 1, calls)],
    }  # fmt: skip
    own = {"machine": "m", "checks": {"joules": check} if check else {}} | own
    return Record(id=id, figures=Measurement(**figures | fields), **own)


def run(*records, notes=()):
    return Results({"m": {"cpu": "Some CPU"}}, records, notes)


def readings(joules):
    return {name: Reading(value, 0.0, "measured", "test") for name, value in joules.items()}


def as_terminal(results, **options):
    return "\n".join(text for text, _ in terminal.summary(results, **options))


def unwrapped(result):
    """A run's output as one line, for a message that the summary may wrap anywhere."""
    return pytest.LineMatcher([" ".join(result.stdout.str().split())])


FOR_PEOPLE = pytest.mark.parametrize("render", [as_terminal, markdown.render, html.render])
