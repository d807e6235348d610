"""The shards of one run, put together again."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import EnergyError
from ..results.changed import combined
from ..results.file import Results, read_results
from ..results.session import total_of
from ..results.shard import Shard
from ..text.units import counted
from .outcome import NO_GATED_TEST, all_unsaved

_NAMED = 10


def merge_shards(paths: Sequence[Path]) -> Results:
    """Each result keeps its verdict. A file that does not exist is a shard that is missing."""
    runs = {path: read_results(path) for path in dict.fromkeys(paths) if path.exists()}
    shards = {}
    for path, run in runs.items():
        if not run.shard:
            raise EnergyError(
                f"{path} is not the report of a run with --energy-shard; "
                "`pytest-energy report` puts whole runs together"
            )
        shards[path] = run.shard
    parts = list(runs.values())
    records = tuple(record for run in parts for record in run.records)
    gated = [record for record in records if record.gated]
    missing = {test: why for run in parts for test, why in run.missing.items()}
    problems = [f"{path} does not exist: run its shard again" for path in paths if path not in runs]
    problems += _mismatches(runs, shards) or _gaps(list(shards.values()))
    problems += [problem for run in parts for problem in run.problems]
    for path, shard in shards.items():
        if shard.left_out:
            count = counted(shard.left_out, "gated test")
            problems.append(f"shard {shard.number} left {count} out: run it again, without --lf")
        if shard.failed and not runs[path].fails:
            problems.append(f"a test of shard {shard.number} failed: its log says why")
    against = next((run.compared_with for run in parts), None)
    if against and not (gated or missing or problems):
        problems.append(NO_GATED_TEST)
    changed = [run.changed for run in parts if run.changed is not None]
    return Results(
        {key: machine for run in parts for key, machine in run.machines.items()},
        records,
        tuple(dict.fromkeys(note for run in parts for note in run.notes)),
        session=total_of([run.session for run in parts]),
        compared_with=against,
        missing=missing,
        problems=tuple(dict.fromkeys([*problems, *all_unsaved(gated)])),
        changed=combined(row for rows in changed for row in rows) if changed else None,
    )


def _mismatches(runs: Mapping[Path, Results], shards: Mapping[Path, Shard]) -> list[str]:
    """Shares of different runs may leave tests out between them."""
    traits: dict[str, dict[Path, object]] = {
        "were split into different numbers of shards": {p: s.count for p, s in shards.items()},
        "collected different tests": {path: shard.selection for path, shard in shards.items()},
        "were compared with different things": {
            path: (shards[path].ref, run.compared_with) for path, run in runs.items()
        },
        "ran different code": {path: shard.code for path, shard in shards.items()},
    }
    problems = []
    for what, values in traits.items():
        if len(examples := {value: path for path, value in values.items()}) > 1:
            first, second, *_ = examples.values()
            problems.append(f"{first} and {second} {what}: give every shard the same command")
    return problems


def _gaps(shards: Sequence[Shard]) -> list[str]:
    if not shards:
        return ["there is no shard to merge: give each one --energy-report=FILE.json"]
    count, given = shards[0].count, Counter(shard.number for shard in shards)
    absent = [n for n in range(1, min(count, len(given) + _NAMED) + 1) if n not in given]
    twice = [number for number, times in given.items() if times > 1]
    return [
        *(f"shard {n} of {count} is missing: run it, and merge its report too" for n in absent),
        *(f"shard {n} of {count} is given twice: leave one out" for n in twice),
    ]
