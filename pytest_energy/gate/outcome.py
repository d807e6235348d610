"""What verdicts mean for a test, and for the exit code of pytest and of ``compare`` alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..results.record import Record
from ..text.units import counted

NO_GATED_TEST = (
    "nothing was judged: no gated test ran to its end. Give a test the `energy` fixture or marker"
)


@dataclass(frozen=True)
class Policy:
    strict: bool = False
    compares: bool = True
    """Whether there is a baseline or a ref. Budgets are no substitute for comparing with it."""
    is_first_save: Callable[[str], bool] = lambda machine: False
    """Whether this run makes the baseline of that machine, so that nothing can be compared yet."""

    def failing_checks(self, record: Record) -> list[str]:
        failing = {"regressed"}
        if self.strict:
            failing |= {"inconclusive"} | (set() if self.is_first_save(record.machine) else {"new"})
        return [name for name, check in record.checks.items() if check.verdict in failing]

    def blocking(self, record: Record) -> Record:
        """The result, with every check marked that fails it without having regressed."""
        unsure = [n for n in self.failing_checks(record) if not record.checks[n].fails]
        marked = {name: replace(record.checks[name], blocks=True) for name in unsure}
        return replace(record, checks={**record.checks, **marked})

    def nothing_judged(self, records: Sequence[Record]) -> str | None:
        """Why none of the checks that were asked for compared two figures, if that is so."""
        checks = [
            check
            for record in records
            if not self.is_first_save(record.machine)
            for name, check in record.checks.items()
            if not (self.compares and record.is_budget(name))
        ]
        if not checks or any(check.judged for check in checks):
            return None
        return "; ".join(dict.fromkeys(check.note or check.verdict for check in checks))

    def run_failure(self, gated: Sequence[Record], needs_results: bool = False) -> str | None:
        """Why the run must exit with 1, if it must."""
        if regressed := sum(record.verdict == "regressed" for record in gated):
            return f"{counted(regressed, 'result')} regressed"
        if not gated and needs_results:
            return "nothing could be judged: the new run has no gated results"
        if not gated and self.compares and self.strict:
            return NO_GATED_TEST
        if causes := self.nothing_judged(gated):
            return f"nothing could be judged: {causes}"
        if unsure := sum(bool(self.failing_checks(record)) for record in gated):
            return f"{counted(unsure, 'result')} new or inconclusive, which fails under --strict"
        return None
