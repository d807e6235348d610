"""The estimate's terms: how they are fitted to measured runs, and kept in a file."""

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
    """What it costs that any CPU is busy. Much of it is waking the package."""
    cpu_watts: float
    """What each busy logical CPU adds."""
    idle_watts: float = 0.0
    """What the machine draws while no CPU is busy, which is the cost of waiting."""

    @property
    def one_cpu_watts(self) -> float:
        return self.wall_watts + self.cpu_watts

    def joules(self, seconds: float, cpu_seconds: float) -> float:
        awake = min(seconds, cpu_seconds)
        working = self.wall_watts * awake + self.cpu_watts * cpu_seconds
        return working + self.idle_watts * (seconds - awake)


class Run(NamedTuple):
    """A load whose energy a sensor measured."""

    seconds: float
    cpu_seconds: float
    joules: float


def fit(runs: Sequence[Run], idle_watts: float = 0.0) -> Terms:
    """The terms with the least relative error, none of them negative, given the power at rest."""
    working = [1 - Terms(0, 0, idle_watts).joules(*run[:2]) / run.joules for run in runs]
    awake = [min(run.seconds, run.cpu_seconds) / run.joules for run in runs]
    busy = [run.cpu_seconds / run.joules for run in runs]

    def dot(first: Sequence[float], second: Sequence[float]) -> float:
        return math.fsum(a * b for a, b in zip(first, second, strict=True))

    aa, ab, bb = dot(awake, awake), dot(awake, busy), dot(busy, busy)
    aw, bw = max(0.0, dot(awake, working)), max(0.0, dot(busy, working))
    candidates = [Terms(0.0, bw / bb, idle_watts), Terms(aw / aa, 0.0, idle_watts)]
    # Runs that all keep equally many CPUs busy cannot tell the two apart.
    if (determinant := aa * bb - ab * ab) > 1e-3 * aa * bb:
        wall, cpu = (aw * bb - bw * ab) / determinant, (bw * aa - aw * ab) / determinant
        candidates += [Terms(wall, cpu, idle_watts)] if min(wall, cpu) >= 0 else []
    return min(candidates, key=lambda terms: sum(error(terms, run) ** 2 for run in runs))


def error(terms: Terms, run: Run) -> float:
    return terms.joules(run.seconds, run.cpu_seconds) / run.joules - 1


def to_json(terms: Terms, machine: str, domains: Sequence[str], runs: Sequence[Run]) -> str:
    data = {"format": _FORMAT, "machine": machine, **terms._asdict(), "domains": list(domains)}
    return json.dumps({**data, "runs": [run._asdict() for run in runs]}, indent=1) + "\n"


def read(path: str | Path) -> tuple[Terms, str]:
    """The terms in a file, and the machine that they were fitted on. It may lack `idle_watts`."""
    try:
        data = json.loads(Path(path).read_bytes())
        if data["format"] != _FORMAT:
            raise ValueError(f"its format is {data['format']!r}")
        terms = Terms(
            *map(float, (data["wall_watts"], data["cpu_watts"], data.get("idle_watts", 0)))
        )
        if not (all(0 <= watts < math.inf for watts in terms) and terms.one_cpu_watts):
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
