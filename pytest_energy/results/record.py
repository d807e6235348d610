"""One result, as it stands in a results file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from .blame import Blame
from .checks import Check, Verdict, worst
from .codec import Amount, Count, convert, given, plain
from .commits import Commit
from .measurement import Measurement, utc_text
from .metrics import BUILT_IN, COUNTS, Metric
from .reference import Reference
from .rules import Rules
from .stored import OTHERS, read_figures
from .stored import PROFILES as PROFILES

_COUNT_FIELDS = (*(metric.name for metric in COUNTS), "kernels", "uncounted", "torch")

Key = tuple[str, str, str]


@dataclass(frozen=True)
class Record:
    """A test's `figures` on one machine, with their history and their checks."""

    id: str
    machine: str
    figures: Measurement
    gated: bool = True
    """False for an ordinary test that was only measured along the way."""
    outcome: str | None = None
    rounds: Count | None = None
    spread: Amount | None = None
    """How much the rounds' energy varied, as a share of it."""
    ran_after: Mapping[str, Any] = field(default_factory=dict)
    """The tests that had warmed its process: their `count`, and checksums of the `latest` ids."""
    source_changed: bool = False
    """Whether the test's own source differs from that of the git ref it was compared with."""
    params: Mapping[str, Any] = field(default_factory=dict)
    relative_to: Mapping[str, Any] = field(default_factory=dict)
    """Parameters that pick the sibling test to show this one as a ratio of."""
    extra: Mapping[str, Any] = field(default_factory=dict)
    history: tuple[Mapping[str, Any], ...] = ()
    """Earlier saves, oldest first."""
    checks: Mapping[str, Check] = field(default_factory=dict)
    """By the name of a metric or of its budget."""
    metrics: Mapping[str, Metric] = field(default_factory=lambda: BUILT_IN, repr=False)
    unknown: Mapping[str, Any] = field(default_factory=dict)
    """Fields that this version has no use for. They are written back as they came."""
    group: str | None = None
    """From the ``benchmark`` marker or fixture."""
    commit: Commit | None = None
    blame: tuple[Blame, ...] = ()
    """For each metric that regressed against a git ref, the largest growth first."""
    rules: Rules | None = None
    """None for a test that is not gated, and in files that were written without them."""
    reference: Reference | None = None
    """What ran by turns with it."""
    reached: str | None = None
    """Against a git ref: why the change can reach its test, or None if it cannot."""
    quick_look: bool = False
    """Whether that comparison ruled out only gross growth."""
    incidental: bool = False
    """Whether it is a changed function's or an import's, and no test's."""

    @property
    def counts(self) -> Mapping[str, Any]:
        """The operation counts among the `figures`."""
        return {name: v for name, v in self.figures.others.items() if name in _COUNT_FIELDS}

    @property
    def key(self) -> Key:
        return self.id, self.figures.name or "", self.machine

    @property
    def label(self) -> str:
        return f"{self.id} ({self.figures.name})" if self.figures.name else self.id

    @property
    def verdict(self) -> Verdict | None:
        return worst(check.verdict for check in self.checks.values())

    @property
    def fails(self) -> bool:
        """Whether a check fails its test."""
        return any(check.fails for check in self.checks.values())

    @property
    def is_of_a_gated_test(self) -> bool:
        """Whether its figures can be compared with those of another run."""
        return self.gated and not self.incidental

    @property
    def is_benchmark(self) -> bool:
        """Whether its figures are the mean of many rounds, and not those of a single window."""
        return self.spread is not None

    def value(self, metric: str) -> float | None:
        value: float | None = self.figures.figure(metric)
        return value

    def metric_of(self, check: str) -> Metric:
        """What a check is about. A later version may have written one that we do not know."""
        found = (m for m in self.metrics.values() if check in (m.name, m.budget, m.ratio_budget))
        return next(found, None) or Metric(check, check)

    def is_budget(self, check: str) -> bool:
        return self.metric_of(check).budget == check or self.is_ratio_budget(check)

    def is_ratio_budget(self, check: str) -> bool:
        return self.metric_of(check).ratio_budget == check

    def ratio_in(self, check: str) -> float | None:
        """For a ratio budget: the ratio to the reference that was judged."""
        share = self.checks[check].ratio
        return share * self.rules.budgets[check] if self.rules and share is not None else None

    def history_entry(self) -> dict[str, Any]:
        windows, names = self.figures.windows, ("seconds", *self.metrics, "pace")
        return {
            "time": utc_text(windows[0].start) if windows else None,
            **({"commit": dict(self.commit)} if self.commit else {}),
            **{name: v for name in names if (v := self.figures.figure(name)) is not None},
        }

    def to_dict(self) -> dict[str, Any]:
        """The result as it stands in a results file."""
        return {
            "id": self.id,
            "name": self.figures.name,
            "machine": self.machine,
            **self.figures.to_dict(),
            "first_call": self.figures.figure("first_call"),
            "pace": self.figures.figure("pace"),
            "verdict": self.verdict,
            **plain({name: getattr(self, name) for name in _OWN_FIELDS}),
            **self.unknown,
        }

    @classmethod
    def from_dict(
        cls, data: Mapping[str, Any], metrics: Mapping[str, Metric] = BUILT_IN
    ) -> "Record":
        """Raises a ValueError that names a field that is missing or of the wrong kind."""
        figures = read_figures(data, metrics)
        own = {name: value for name in _OWN_FIELDS if (value := data.get(name)) is not None}
        record = convert({**own, "figures": figures}, cls)
        # A check may leave out a figure that the result has.
        checks = {
            name: check
            if "new" in own["checks"][name]
            else replace(check, new=figures.figure(name))
            for name, check in record.checks.items()
        }
        return replace(
            record,
            checks=checks,
            metrics=metrics,
            rules=record.rules or (_rules_shown_by(checks, metrics) if record.gated else None),
            unknown={k: v for k, v in data.items() if k not in FIELDS and k not in figures.others},
        )


def _rules_shown_by(checks: Mapping[str, Check], metrics: Mapping[str, Metric]) -> Rules | None:
    """A file without rules still has each budget, as the `old` figure of its check."""
    names = {metric.budget for metric in metrics.values()}
    budgets = {name: c.old for name, c in checks.items() if name in names and c.old is not None}
    return Rules(budgets=budgets) if budgets else None


def metric_from_dict(name: str, data: Mapping[str, Any]) -> Metric:
    """An added metric's declaration. Raises a ValueError for one that cannot be used."""
    if name in FIELDS or not name.isidentifier():
        raise ValueError(f"{name!r} cannot be the name of an added metric")
    metric = convert({**given(data), "name": name}, Metric, f"the metric {name!r}")
    for least in ("least_step", "least_tolerance"):
        convert([getattr(metric, least)], list[Amount], f"the {least} of {name!r}")
    return metric


_OWN_FIELDS = tuple(
    f.name for f in fields(Record) if f.name not in ("figures", "metrics", "unknown")
)
_EMPTY = Record("", "", read_figures({"joules": None, "provenance": "measured"}, ()))
FIELDS = frozenset([*_EMPTY.to_dict(), *OTHERS, *BUILT_IN])
"""The fields of a result that this version knows, whichever instruments there are."""
