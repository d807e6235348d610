"""``--energy-changed``: what it takes to import each of the project's packages, on both sides."""

import ast
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..errors import EnergyError
from ..gate.finding import Finding
from ..gate.incidental import TOLERANCE
from ..gate.judge import judge
from ..gate.paired import FEWEST_PAIRS, NEW, OLD, pair_sample
from ..gate.samples import Incidental, Samples
from ..results.blame import Blame
from ..results.checks import Obstacle
from ..results.metrics import JOULES, MEMORY, SECONDS
from ..results.record import Record
from ..results.rules import Rules
from ..runtime.system import time
from ..sources.passwords import without_passwords
from ..workers import importing
from ..workers.imports import modules_in
from .change import is_product
from .function_costs import MakeRecord
from .job import Job
from .layout import Layout
from .loaded import LoadedCode

_FELT_SECONDS = 0.01
_MOST_PAIRS, _BLAME_RUNS, _BLAMED = 40, 3, 3
_METRICS = (JOULES.name, SECONDS.name, MEMORY.name)


class _Import(NamedTuple):
    """What `importing` printed. A cost is CPU seconds, seconds and bytes."""

    cost: Sequence[float]
    has_memory: bool
    loaded: Mapping[str, str]
    modules: Sequence[tuple[str, Sequence[str], Sequence[float]]]


def modules_to_import(layout: Layout, loaded_by_tests: Mapping[str, str]) -> list[str]:
    """The project's packages, and the modules of its commands.

    A lone module may be a script that does its work when it is imported, so it counts only if the
    tests import it too.
    """
    loaded, found = modules_in(loaded_by_tests), set()
    for name, homes in layout.packages.items():
        for path in (PurePosixPath(home, *name.split(".")) for home in homes):
            file = path / "__init__.py"
            if not (layout.work / file).is_file():
                file = path.with_suffix(".py")
            is_safe = file.stem == "__init__" or name in loaded
            if is_safe and (layout.work / file).is_file() and is_product(layout, file):
                found.add(name)
    found -= layout.namesakes
    entries = (entry for each in layout.own_distributions.values() for entry in each.entry_points)
    commands = {e.module for e in entries if e.group in ("console_scripts", "gui_scripts")}
    return sorted(found | {name for name in commands if name.partition(".")[0] in layout.packages})


class StartUp:
    """The import of one module, in fresh processes that take turns."""

    def __init__(self, job: Job, code: LoadedCode, module: str, make_record: MakeRecord) -> None:
        self._job, self._code, self._module, self._make_record = job, code, module, make_record
        self._sides = code.old, code.new
        self.id = f"import {module}"
        felt = make_record("", _FELT_SECONDS, _FELT_SECONDS)
        least = {name: felt.value(name) or 0 for name in (JOULES.name, SECONDS.name)}
        self._samples = Samples(incidental=Incidental(least))

    def compare(self, results_in_run: int) -> tuple[Finding, Record]:
        """Gives today's figures too. Raises an `EnergyError` if today's does not import."""
        samples, code = self._samples, self._code
        finding, today = Finding(samples={"": samples}), self._run(NEW)  # it fills the caches
        try:
            then = self._run(OLD)
        except EnergyError as error:
            self._note_failure(str(error))
            return finding, self._record(self._run(NEW))
        code.check_own(code.old, then.loaded)
        code.check_own(code.new, today.loaded)
        samples.results_in_run, start = results_in_run, time.perf_counter()
        while self._wants_more(time.perf_counter() - start):
            runs = {side: self._run(side) for side in random.Random().sample([OLD, NEW], 2)}
            samples.pairs.append(pair_sample(self._record(runs[OLD]), self._record(runs[NEW]), []))
        checks = judge(Rules(TOLERANCE), samples, samples.pairs[-1].new).record.checks
        if grown := [name for name, check in checks.items() if check.verdict == "regressed"]:
            finding.blame[""] = list(self._blame(grown))
        samples.obstacles = code.doubts(then.loaded, today.loaded)
        return finding, samples.today() or self._record(today)

    def _note_failure(self, text: str) -> None:
        code, path = self._code, self._module.replace(".", "/")
        homes = code.layout.packages.get(self._module.partition(".")[0]) or ["."]
        ends = (f"{path}.py", f"{path}/__init__.py")
        if not any((code.old.tree / home / end).exists() for home in homes for end in ends):
            self._samples.lacking = f"{code.ref} has no {self._module}"
            return
        remedy = "add --energy-install, which builds the ref with its own dependencies"
        if code.ref_was_built:
            remedy = "if this change mends that, name the import in --energy-accept"
        self._samples.obstacles = [Obstacle(f"it does not import on {code.ref}: {text}", remedy)]

    def _wants_more(self, seconds: float) -> bool:
        if len(pairs := self._samples.pairs) < FEWEST_PAIRS:
            return True
        judgement = judge(Rules(TOLERANCE), self._samples, pairs[-1].new)
        has_time = seconds < self._job.options.time_budget / (1 if judgement.is_suspect else 10)
        return bool(judgement.wants_pairs) and has_time and len(pairs) < _MOST_PAIRS

    def _run(self, index: int, by_module: bool = False) -> _Import:
        job, side = self._job, self._sides[index]
        homes = self._code.layout.packages.get(self._module.partition(".")[0], ())
        command = [side.python, importing.__file__, self._module, by_module]
        command += [side.tree / home for home in homes]
        variables = job.invocation.without_coverage()
        try:
            output = job.scratch.run([*map(str, command)], side.tree, variables, "it failed")
        except EnergyError as error:
            raise EnergyError(without_passwords(str(error).splitlines()[-1])[:300]) from None
        if importing.MARK not in output:
            raise EnergyError("importing it ends the program")
        return _Import(*ast.literal_eval(output.rpartition(importing.MARK)[2].partition("\n")[0]))

    def _record(self, run: _Import) -> Record:
        cpu_seconds, seconds, peak = run.cost
        record = self._make_record(self.id, cpu_seconds, seconds)
        memory = round(peak) if run.has_memory else None
        return replace(record, figures=record.figures.figures(peak_memory=memory))

    def _blame(self, metrics: Sequence[str]) -> Iterator[Blame]:
        """The project's modules that grew most, each with the libraries that it loads."""
        runs = [[self._run(side, True) for _ in range(_BLAME_RUNS)] for side in (OLD, NEW)]
        files = {names[-1]: file for file, names, _ in runs[NEW][0].modules}
        for metric in metrics:
            old, new = (self._by_owner(side, _METRICS.index(metric)) for side in runs)
            grown = Counter[str]()
            for (owner, _), amount in (new - old).items():
                grown[owner] += amount
            for owner, growth in grown.most_common(_BLAMED):
                if growth < sum(grown.values()) / 5:
                    break
                parts = {part: amount for (o, part), amount in (new - old).items() if o == owner}
                library = max(parts, key=parts.__getitem__)
                before, now = (sum(n for (o, _), n in s.items() if o == owner) for s in (old, new))
                figures = [self._in_units(metric, amount) for amount in (before, now)]
                file = Path(files.get(owner, ""))
                if file.is_relative_to(self._code.new.work):
                    file = file.relative_to(self._code.new.work)
                inside = f"import {library}" if library else None
                yield Blame(
                    metric, owner, file.as_posix(), 1, figures[0] or None, figures[1], inside
                )

    def _by_owner(self, runs: Sequence[_Import], column: int) -> Counter[tuple[str, str]]:
        """The least of the runs, by one of the project's modules and a library that it loads."""
        totals = []
        for run in runs:
            totals.append(total := Counter[tuple[str, str]]())
            for _, names, cost in run.modules:
                own = [i for i, name in enumerate(names) if self._is_own(name)]
                if own:
                    library = "".join(names[own[-1] + 1 : own[-1] + 2]).partition(".")[0]
                    total[names[own[-1]], library] += cost[column]  # type: ignore[assignment]
        return Counter({key: min(total[key] for total in totals) for key in totals[0]})

    def _is_own(self, module: str) -> bool:
        return module.partition(".")[0] == self._module.partition(".")[0]

    def _in_units(self, metric: str, amount: float) -> float:
        if metric != JOULES.name:
            return amount
        return self._make_record("", amount, amount).figures.joules or 0
