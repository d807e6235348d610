"""``benchmark.stats``, with the names and definitions that pytest-benchmark gives its figures."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_FENCE = 1.5
"""Tukey's: a time this many interquartile ranges beyond a quartile is an outlier."""


class Stats:
    """Statistics of `data`, which has the seconds of one call for each round."""

    def __init__(self, data: Iterable[float]) -> None:
        self.data = list(data)
        self.sorted_data = ranked = sorted(self.data)
        self.rounds, self.total = len(ranked), sum(self.data)
        self.min, self.max, self.mean = ranked[0], ranked[-1], statistics.fmean(ranked)
        self.stddev = statistics.stdev(ranked) if self.rounds > 1 else 0.0
        self.ops = self.rounds / self.total if self.total else 0.0
        self.q1, self.median, self.q3 = (_quantile(ranked, share) for share in (0.25, 0.5, 0.75))
        self.iqr = self.q3 - self.q1
        low, high = self.q1 - _FENCE * self.iqr, self.q3 + _FENCE * self.iqr
        usual = [seconds for seconds in ranked if low <= seconds <= high]
        self.ld15iqr, self.hd15iqr = usual[0], usual[-1]
        self.iqr_outliers = self.rounds - len(usual)
        low, high = self.mean - self.stddev, self.mean + self.stddev
        self.stddev_outliers = sum(not low <= seconds <= high for seconds in ranked)
        self.outliers = f"{self.stddev_outliers};{self.iqr_outliers}"

    def as_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not isinstance(value, list)}


def _quantile(ranked: Sequence[float], share: float) -> float:
    """Hazen's rule: each value stands in the middle of its own share."""
    index, rest = divmod(max(0.0, len(ranked) * share - 0.5), 1)
    below, above = ranked[int(index)], ranked[min(int(index) + 1, len(ranked) - 1)]
    return below + rest * (above - below)


class Timings:
    """What ``benchmark.stats`` holds: its `stats` and the test's details, by key or attribute."""

    def __init__(self, laps: Iterable[float], iterations: int, details: Mapping[str, Any]) -> None:
        self.stats = Stats(seconds / iterations for seconds in laps)
        self.iterations, self.has_error, self._details = iterations, False, details
        vars(self).update(details, **vars(self.stats))

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __contains__(self, key: str) -> bool:
        return key in vars(self)

    def get(self, key: str, default: Any = None) -> Any:
        return vars(self).get(key, default)

    def as_dict(
        self, include_data: bool = True, flat: bool = False, stats: bool = True
    ) -> dict[str, Any]:
        figures = self.stats.as_dict() | {"iterations": self.iterations}
        if include_data:
            figures["data"] = self.stats.data
        if not stats:
            return dict(self._details)
        return {**self._details, **(figures if flat else {"stats": figures})}
