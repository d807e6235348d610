"""What checkpoints and results files keep of a run, so that it can go on counting."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..results.codec import convert, plain
from .phases import DISCARDED, TRAIN
from .recording import Recording
from .totals import Totals

_PARTS = ("ranks", "machines")


def rolled_back(later: Recording, checkpoint: Recording) -> Recording:
    """Steps after the checkpoint are taken again. What they cost the first time was still spent."""
    windows = dict(later.windows)
    kept = checkpoint.get(TRAIN)
    if kept and TRAIN in later and later[TRAIN].count > kept.count:
        lost = later[TRAIN].without(kept, DISCARDED)
        lost = replace(lost, count=later[TRAIN].count - kept.count)
        windows |= {
            TRAIN: kept,
            DISCARDED: later[DISCARDED].plus(lost) if DISCARDED in later else lost,
        }
    # A rank whose last word came before the checkpoint's has its best figures there.
    if any(
        n not in later.ranks or later.ranks[n].total.seconds < part.total.seconds
        for n, part in checkpoint.ranks.items()
        if n in later.missing
    ):
        return checkpoint
    return replace(
        later,
        windows=windows,
        ranks={n: rolled_back(p, checkpoint.ranks.get(n, p)) for n, p in later.ranks.items()},
        machines={
            n: rolled_back(p, checkpoint.machines.get(n, p)) for n, p in later.machines.items()
        },
    )


def to_plain(job: Recording) -> dict[str, Any]:
    return {
        **plain({name: value for name, value in vars(job).items() if name not in _PARTS}),
        **{name: {str(k): to_plain(v) for k, v in vars(job)[name].items()} for name in _PARTS},
    }


def from_plain(data: Mapping[str, Any]) -> Recording:
    return Recording(
        data["name"],
        convert(data["windows"], dict[str, Totals]),
        convert(data["total"], Totals),
        convert(data["between"], Totals),
        data["machine"],
        {int(rank): from_plain(part) for rank, part in data["ranks"].items()},
        {name: from_plain(part) for name, part in data["machines"].items()},
        tuple(data["missing"]),
    )
