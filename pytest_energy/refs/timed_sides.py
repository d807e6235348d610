"""Workers of either side in which chosen functions hold stopwatches."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

from ..gate.paired import NEW, OLD
from ..workers.environment import with_stopwatches
from ..workers.messages import Collected, Timed, TimeTest, Timing
from ..workers.problems import Problem
from ..workers.process import Worker
from ..workers.side import Side
from .change import Change
from .counterparts import Counterparts, Place
from .job import Job
from .loaded import LoadedCode
from .overlay import is_test_code


class TimedSides:
    """Starts such workers. A function has the same stopwatch as its counterpart on the ref."""

    def __init__(self, job: Job, code: LoadedCode, change: Change) -> None:
        self._job, self.known = job, Counterparts(code.layout, change)
        self.numbers: dict[Place, int] = {}
        # Even an installed copy that is up to date must give way: its files have other paths.
        self.sides = code.old, Side(code.new.work, code.new.work, code.old.packages)
        files = map(PurePosixPath, change.names.values())
        self.changed_tests = [file for file in files if is_test_code(code.layout, file)]

    def number_of(self, place: Place) -> int:
        """That of its stopwatch."""
        return self.numbers.setdefault(place, len(self.numbers))

    def worker(
        self, index: int, numbers: Collection[int], keys: Collection[str], seed: int | None = None
    ) -> Worker:
        """It collects the files of these tests, or all. Without a `seed`, it looks for callers."""
        side, known = self.sides[index], self.known
        timed: dict[str, dict[int, int]] = {}
        renamed: dict[str, dict[int, str]] = {}
        places = [place for place, number in self.numbers.items() if number in numbers]
        for place, file, line in self._definitions(index, places):
            timed.setdefault(file, {})[line] = self.numbers[place]
            name = place.name.rpartition(".")[2]
            earlier = known.moved.get(place, place).name.rpartition(".")[2]
            if index == OLD and name != earlier and not name.startswith("__"):
                renamed.setdefault(file, {})[line] = name
        product: dict[str, list[int]] = {}
        if seed is None:
            product = {os.path.realpath(side.tree / file): [] for file in known.sources}
            for _, file, line in self._definitions(NEW, known.added):
                product[file].append(line)
        side, journal = with_stopwatches(side, self._job.scratch.path, timed, renamed, product)
        newer = {str(side.tree / file) for file in self.changed_tests if index == OLD}
        timing = Timing(journal, newer, set(side.packages), known.formerly())
        # pytest's own importer would pass the stopwatches by.
        arguments = [*self._job.invocation.arguments, "--assert=plain"]
        invocation = replace(self._job.invocation, arguments=arguments)
        files = sorted({str(file_of(key)) for key in keys})
        return Worker(invocation, side, self._job.scratch, files, seed, timing=timing)

    def _definitions(
        self, side: int, places: Collection[Place]
    ) -> Iterator[tuple[Place, str, int]]:
        """Each place, with the real path and the first line of each definition on that side."""
        outline = self.known.old if side == OLD else self.known.new
        for place in places:
            if there := (self.known.on_the_ref(place) if side == OLD else place):
                file = os.path.realpath(self.sides[side].tree / there.file)
                for version in outline(there.file).functions.get(there.name, ()):
                    yield place, file, version.first_line


def file_of(key: str) -> Path:
    """A test's, in the working tree."""
    return Path(key.partition("::")[0])


def run_test(
    worker: Worker,
    found: Collected,
    key: str,
    due_seconds: float | None = None,
    patience: float | None = None,
) -> Timed:
    """Once. The limits are those of `Worker.ask`."""
    if key not in found.ordinary:
        return Timed(found.problem_in(key) or Problem("it is not collected"))
    answer = worker.ask(TimeTest(key), due_seconds, patience)
    return answer if isinstance(answer, Timed) else Timed(getattr(answer, "problem"))  # noqa: B009
