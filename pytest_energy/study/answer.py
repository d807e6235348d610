"""What the study found, in words: which method saves energy, at which ratio, and by how much.

Only layers that keep the ratio asked for count here, since TensorLy's ranks can win by keeping far
less. A saving is claimed only where its whole interval is one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..stats import Ratio
from ..text.units import counted
from .figures import METHODS, FactorizedResult, grouped, mean_share

_PLACES = {
    "sweep": "Inference, one convolution",
    "training": "A training step, one convolution",
    "trained": "Inference, a trained layer of ResNet-18",
    "network": "Inference, all of ResNet-18 with one layer in factors",
}


@dataclass(frozen=True)
class _Choice:
    """A method at a ratio, and its share of the dense energy over all the layers that ran it."""

    method: str
    ratio: float
    share: Ratio

    def __str__(self) -> str:
        return f"{self.method} at {self.ratio:g} saves {1 - self.share.value:.0%}"


def _with_interval(choice: _Choice) -> str:
    return f"{choice} ({1 - choice.share.high:.0%} to {1 - choice.share.low:.0%})"


def _savers(found: Sequence[FactorizedResult]) -> list[_Choice]:
    groups = grouped((r for r in found if r.exact), lambda r: (METHODS[r.method], r.ratio))
    choices = [_Choice(*key, mean_share(group)) for key, group in groups.items()]
    return [choice for choice in choices if choice.share.high < 1]


def _best(savers: Sequence[_Choice]) -> _Choice:
    return min(savers, key=lambda choice: choice.share.value)


def _finding(found: Sequence[FactorizedResult]) -> str:
    if not (savers := _savers(found)):
        return "Over these layers, no method showed a saving at any ratio."
    best = _best(savers)
    text = f"At best, {_with_interval(best)}."
    level = [
        f"{choice.method} at {choice.ratio:g}"
        for choice in savers
        if choice is not best and choice.share.low <= best.share.high
    ]
    if level:
        text += f" Too close to tell from it: {', '.join(level)}."
    ratios = [
        f"{method} at {', '.join(f'{choice.ratio:g}' for choice in group)}"
        for method in METHODS.values()
        if (group := [choice for choice in savers if choice.method == method])
    ]
    return f"{text} Savings shown: {'; '.join(ratios)}."


def _best_layer(found: Sequence[FactorizedResult]) -> str:
    """A mean can hide the one layer that pays. Going by the interval's worse end discounts luck."""
    best = min(found, key=lambda result: result.share.high)
    if best.share.high >= 1 or all(result.layer == best.layer for result in found):
        return ""
    choice = _Choice(METHODS[best.method], best.ratio, best.share)
    return f" The best single layer is {best.layer}, where {_with_interval(choice)}."


def _parts(found: Sequence[FactorizedResult]) -> dict[str, list[FactorizedResult]]:
    parts = grouped((r for r in found if r.exact), lambda r: r.part)
    return {part: parts[part] for part in _PLACES if part in parts}


def findings(found: Sequence[FactorizedResult]) -> list[tuple[str, str]]:
    """For each part of the study among the results of one setting: where, and what was found."""
    return [
        (
            f"{_PLACES[part]} ({counted(len({r.layer for r in group}), 'layer')})",
            _finding(group) + _best_layer(group),
        )
        for part, group in _parts(found).items()
    ]


def headline(found: Sequence[FactorizedResult]) -> str:
    """The largest saving at inference and in training, among the results of one setting."""
    parts = _parts(found)
    places = {
        "sweep": "a convolution's inference",
        "trained": "a trained layer's inference",
        "network": "ResNet-18's inference",
        "training": "a training step",
    }
    inference = [part for part in parts if part != "training"][:1]
    clauses = [
        f"{_best(savers)} of {places[part]}"
        if (savers := _savers(parts[part]))
        else f"no saving was shown in {places[part]}"
        for part in (*inference, "training")
        if part in parts
    ]
    return "; ".join(clauses)
