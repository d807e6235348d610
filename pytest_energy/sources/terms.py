"""The estimate's two terms: how they are fitted to measured runs, and kept in a file."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import SourceError
from ..runtime.system import math

_FORMAT = "pytest-energy calibration 1"


class Terms(NamedTuple):
    """The watts by which the estimate turns time into joules."""

    wall_watts: float
    """What it costs that any CPU is busy. Most of it is waking the package, so sleep is free."""
    cpu_watts: float
    """What each busy logical CPU adds."""

    def joules(self, seconds: float, cpu_seconds: float) -> float:
        return self.wall_watts * min(seconds, cpu_seconds) + self.cpu_watts * cpu_seconds


class Run(NamedTuple):
    """A load whose energy a sensor measured."""

    seconds: float
    cpu_seconds: float
    joules: float


def fit(runs: Sequence[Run]) -> Terms:
    """The terms with the least relative error, neither of them negative."""
    awake = [min(run.seconds, run.cpu_seconds) / run.joules for run in runs]
    busy = [run.cpu_seconds / run.joules for run in runs]

    def dot(first: Sequence[float], second: Sequence[float]) -> float:
        return math.fsum(a * b for a, b in zip(first, second, strict=True))

    aa, ab, bb = dot(awake, awake), dot(awake, busy), dot(busy, busy)
    candidates = [Terms(0.0, sum(busy) / bb), Terms(sum(awake) / aa, 0.0)]
    # Runs that all keep equally many CPUs busy cannot tell the two apart.
    if (determinant := aa * bb - ab * ab) > 1e-3 * aa * bb:
        wall = (sum(awake) * bb - sum(busy) * ab) / determinant
        cpu = (sum(busy) * aa - sum(awake) * ab) / determinant
        candidates += [Terms(wall, cpu)] if min(wall, cpu) >= 0 else []
    return min(candidates, key=lambda terms: sum(error(terms, run) ** 2 for run in runs))


def error(terms: Terms, run: Run) -> float:
    return terms.joules(run.seconds, run.cpu_seconds) / run.joules - 1


def to_json(terms: Terms, machine: str, domains: Sequence[str], runs: Sequence[Run]) -> str:
    data = {"format": _FORMAT, "machine": machine, **terms._asdict(), "domains": list(domains)}
    return json.dumps({**data, "runs": [run._asdict() for run in runs]}, indent=1) + "\n"


def read(path: str) -> tuple[Terms, str]:
    """The terms in a file, and the machine that they were fitted on."""
    try:
        data = json.loads(Path(path).read_bytes())
        if data["format"] != _FORMAT:
            raise ValueError(f"its format is {data['format']!r}")
        terms = Terms(float(data["wall_watts"]), float(data["cpu_watts"]))
        if not (min(terms) >= 0 and 0 < sum(terms) < math.inf):
            raise ValueError("its watts are not above zero")
        return terms, str(data["machine"])
    except OSError as problem:
        raise SourceError(
            f"estimate: {path}: {problem.strerror}. After the colon come watts above zero, as in "
            "estimate:4.5, or `dedicated`, or a file from `pytest-energy calibrate`"
        ) from None
    except (ValueError, KeyError, TypeError, RecursionError) as problem:
        cause = f"it lacks {problem}" if isinstance(problem, KeyError) else problem
        raise SourceError(
            f"estimate: {path} is not a file from `pytest-energy calibrate`: {cause}"
        ) from None
