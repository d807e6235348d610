"""Choosing, among a file's saved results, those that today's can be compared with."""

from collections.abc import Collection
from dataclasses import replace

from ..results.average import by_key, pooled
from ..results.checks import Obstacle
from ..results.commits import Commit
from ..results.file import Results
from ..results.machine import Machine, nearest
from ..results.metrics import Metric
from ..results.record import Record
from .samples import Samples

NOT_SAVED = "it is not in the baseline"


def whole_results(results: Results) -> list[Record]:
    """The gated ones, with the repeats of each as their mean.

    A failed test may have ended early. If it only failed its gate, one of its results has checks.
    """
    judged = {r.id: r.key for r in results.records if r.outcome == "failed" and r.checks}

    def is_whole(r: Record) -> bool:
        return r.outcome != "failed" or bool(r.checks) or judged.get(r.id, r.key) != r.key

    groups = by_key(record for record in results.records if record.is_of_a_gated_test).values()
    return [pooled(whole) for repeats in groups if (whole := list(filter(is_whole, repeats)))]


class Baseline:
    """The whole, gated results of a file, by test."""

    def __init__(self, results: Results) -> None:
        self.results = results = replace(results, records=tuple(whole_results(results)))
        self._keys = {record.machine for record in results.records}
        self._by_test: dict[str, list[Record]] = {}
        self._by_function: dict[str, list[Record]] = {}
        self._latest = sorted(results.records, key=_saved_at)[-1:]
        for record in results.records:
            self._by_test.setdefault(record.id, []).append(record)
            self._by_function.setdefault(record.id.partition("[")[0], []).append(record)

    @property
    def functions(self) -> Collection[str]:
        """The ids of its tests, without those of their cases."""
        return self._by_function.keys()

    def has_machine(self, key: str) -> bool:
        return key in self._keys

    def commit_of(self, test: str, key: str) -> Commit | None:
        """That of the test's last save, best on that machine. For a new test, the file's last."""
        saved = self._by_test.get(test) or self._latest
        return max(saved, key=lambda old: (old.machine == key, _saved_at(old))).commit

    def samples_for(self, new: Record, machine: Machine) -> Samples:
        saved = [old for old in self._by_test.get(new.id, ()) if old.key[1] == new.key[1]]
        if not saved:
            return Samples(lacking=NOT_SAVED)
        stored: dict[str, Record | Obstacle] = {}
        for name, metric in new.metrics.items():
            # A baseline from before a metric stays valid.
            known = [old for old in saved if metric.required or old.value(name) is not None]
            if alike := [old for old in known if self._holds_here(old, metric, new, machine)]:
                stored[name] = max(alike, key=lambda old: _nearness(old, metric, new))
            elif known:
                stored[name] = self._unlike(known, new, machine)
        return Samples(stored)

    def portable_figures(self, new: Record) -> dict[str, Record]:
        """By metric, for those that hold anywhere. A further parameter, such as a number of
        threads, changes none of them."""
        kin = [
            r for r in self._by_function.get(new.id.partition("[")[0], ()) if r.key[1] == new.key[1]
        ]
        saved = [old for old in kin if old.id == new.id]
        saved = saved or [old for old in kin if old.params.items() < new.params.items()]
        return {
            name: max(known, key=lambda old: _nearness(old, metric, new))
            for name, metric in new.metrics.items()
            if metric.comparable == "anywhere"
            if (known := [old for old in saved if old.value(name) is not None])
        }

    def _holds_here(self, old: Record, metric: Metric, new: Record, machine: Machine) -> bool:
        if metric.comparable == "anywhere":
            return True
        if old.machine == new.machine:
            return metric.unit != "J" or old.figures.provenance == new.figures.provenance
        theirs = self.results.machines.get(old.machine, {})
        same = ["platform", "python", "traced", *filter(None, [metric.hardware])]
        return metric.comparable == "platform" and all(
            theirs.get(part) == machine.get(part) for part in same
        )

    def _unlike(self, saved: list[Record], new: Record, machine: Machine) -> Obstacle:
        if own := next((old for old in saved if old.machine == new.machine), None):
            cause = f"its energy was {own.figures.provenance}, and is {new.figures.provenance} now"
        else:
            difference = nearest(machine, (self.results.machines.get(r.machine, {}) for r in saved))
            cause = f"the baseline is from another machine ({difference})"
        return Obstacle(cause, "use --energy-against, or add this machine with --energy-save")


def _saved_at(record: Record) -> float:
    return max((window.start for window in record.figures.windows), default=0)


def _nearness(old: Record, metric: Metric, new: Record) -> tuple[bool, bool, float]:
    """Its own machine's. Of others' the hungriest, so that no machine is blamed for its kind."""
    library = metric.depends_on
    same_library = not library or old.figures.figure(library) == new.figures.figure(library)
    rank = _saved_at(old) if metric.noise == "exact" else old.value(metric.name) or 0
    return same_library, old.machine == new.machine, rank
