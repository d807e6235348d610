"""Least squares, judged on layers that were left out of the fit."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import EnergyError, needs_extra
from ..results.record import Record
from .model import Model
from .observations import DataPoint, observe
from .terms import MODELS, quantities

_MOST_FOLDS = 20
_FEWEST = 6


@dataclass(frozen=True)
class Fit:
    """A fitted `model`, and how well it does.

    `r2` and `adjusted_r2` are on the results that it was fitted to. `held_out_r2` is on layers that
    were left out, so judge by that. `actual`, `held_out` and `methods` have an entry for each
    result, and `groups` is the number of layer shapes among them.
    """

    model: Model
    r2: float
    adjusted_r2: float
    errors: dict[str, float]
    """Of the coefficients, robust to unequal variance (HC1)."""
    held_out_r2: float
    right_signs: float
    """The share of held-out predictions with the sign of the measured figure."""
    actual: list[float]
    held_out: list[float]
    """Each prediction, by a fit that saw no result of its layer."""
    methods: list[str]
    groups: int
    unique: bool
    """False where some predictors move together, so that other coefficients fit as well."""


def fit_models(records: Sequence[Record], *more: Sequence[Record]) -> dict[str, Fit]:
    """Fit each kind of model that the results have the figures for, and give them by kind.

    Where results have a reference, such as the first candidate of a comparison, the models predict
    the joules saved beside it. Otherwise they predict the joules spent.

    Args:
        records: Six or more counted results of one machine and device, of two or more layers.
        more: The results of further runs, which count towards those. A test that several runs
            hold is used once for each.

    Example::

        fits = fit_models(read_results("study.json").records)
        max(fits.values(), key=lambda fit: fit.held_out_r2).model.save("model.json")
    """
    runs = [records, *more]
    found = observe(runs)
    groups = list(dict.fromkeys(each.group for each in found))
    if len(found) < _FEWEST or len(groups) < 2 or len({each.joules for each in found}) < 2:
        raise EnergyError(
            f"a fit needs {_FEWEST} results of 2 or more layers, with counts and differing energy; "
            f"there are {len(found)} of {len(groups)}. Tests are counted under "
            "@pytest.mark.energy(ops=True)"
        )
    known = [r for run in runs for r in run if r.figures.joules is not None and r.counts]
    settings = {(r.machine, r.figures.provenance, str(r.params.get("device", ""))) for r in known}
    if len(settings) > 1:
        listed = "; ".join(" ".join(setting).strip() for setting in sorted(settings))
        raise EnergyError(f"the results are of several machines or devices ({listed}): use --match")
    folds = [groups.index(each.group) % _MOST_FOLDS for each in found]
    fits = {kind: _fit(kind, found, folds, known[0]) for kind in MODELS}
    return {kind: fit for kind, fit in fits.items() if fit}


def _ranges(kind: str, found: Sequence[DataPoint]) -> dict[str, tuple[float, float]]:
    seen: dict[str, list[float]] = {}
    for each in found:
        for name, value in quantities(kind, each.reference, each.work).items():
            seen.setdefault(name, []).append(value)
    return {name: (min(values), max(values)) for name, values in seen.items()}


def _fit(kind: str, found: Sequence[DataPoint], folds: list[int], example: Record) -> Fit | None:
    with needs_extra("report"):
        import numpy as np
        from statsmodels.regression.linear_model import OLS

    rows = [row for each in found if (row := MODELS[kind](each.reference, each.work))]
    every = list(dict.fromkeys(name for row in rows for name in row))
    names = [name for name in every if any(row.get(name) for row in rows)]
    if len(rows) < len(found) or len(rows) < len(names) + 2:
        return None
    x = np.array([[row.get(name, 0) for name in names] for row in rows], dtype=float)
    y, fold = np.array([each.joules for each in found]), np.array(folds)
    scales = np.abs(x).max(axis=0)  # squared MACs and a constant differ by 10¹⁸
    x /= scales
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The design matrix is rank-deficient")  # see `unique`
        whole = OLS(y, x, hasconst=True).fit(cov_type="HC1")
    held_out = np.empty_like(y)
    for left_out in (fold == index for index in set(folds)):
        held_out[left_out] = (
            x[left_out] @ np.linalg.lstsq(x[~left_out], y[~left_out], rcond=1e-10)[0]
        )
    squared = float(np.mean((held_out - y) ** 2))
    coefficients = dict(zip(names, (whole.params / scales).tolist(), strict=True))
    model = Model(
        kind, found[0].reference is not None, dict.fromkeys(every, 0.0) | coefficients,
        squared**0.5, example.machine, example.figures.provenance, _ranges(kind, found),
    )  # fmt: skip
    return Fit(
        model,
        float(whole.rsquared),
        float(whole.rsquared_adj),
        dict(zip(names, (whole.bse / scales).tolist(), strict=True)),
        1 - squared / float(y.var()),
        float(np.mean((held_out > 0) == (y > 0))),
        y.tolist(),
        held_out.tolist(),
        [each.work.method for each in found],
        len({each.group for each in found}),
        bool(np.linalg.matrix_rank(x) == len(names)),
    )
