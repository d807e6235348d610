"""What each kernel costs on this machine."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch

from .. import stats
from ..errors import EnergyError
from ..measuring.benchmark import benchmark
from ..sources.pool import Sources
from ..sources.protocol import Provenance
from ..text.console import for_console
from ..text.tables import align
from ..text.units import format_joules

_BINARY: dict[str, Callable[..., Any]] = {
    "add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div, "pow": torch.pow,
    "compare": torch.maximum,
}  # fmt: skip
_UNARY: dict[str, Callable[..., Any]] = {
    "exp": torch.exp, "log": torch.log, "sqrt": torch.sqrt, "trig": torch.sin, "erf": torch.erf,
    "round": torch.round,
}  # fmt: skip
_PASSES = 3


class Weights(dict[str, float]):
    """Each kernel's energy relative to an addition's, for `Tally.cost`.

    `measure_weights` gives it. `joules` has the absolute figures, and `provenance` says whether
    they were measured or estimated.
    """

    def __init__(self, joules: dict[str, float], provenance: Provenance) -> None:
        super().__init__({name: each / joules["add"] for name, each in joules.items()})
        self.joules = joules
        """For one operation."""
        self.provenance = provenance

    def __str__(self) -> str:
        rows = [("kernel", "weight", f"a million ({self.provenance})")]
        rows += [(k, f"{self[k]:.2f}", format_joules(j * 1e6)) for k, j in self.joules.items()]
        return for_console("\n".join(align(rows)))


def measure_weights(
    kernels: Iterable[str] | None = None,
    *,
    size: int | None = None,
    device: str | torch.device = "cpu",
    dtype: torch.dtype = torch.float32,
    min_time: float = 0.1,
    sources: Sources = None,
) -> Weights:
    """Find what each kind of operation costs here: ``ops.cost(measure_weights())``.

    Each kernel is benchmarked on a vector, with its loads and stores, in three interleaved passes.

    Args:
        kernels: Names such as "mul" and "exp"; by default all that can be measured. "add" is
            always among them, since it has the weight 1.
        size: The vector's length. By default it stays in a CPU's cache, or fills a GPU.
        device: Where the kernels run. On a CPU they get one thread.
        dtype: The vector's type.
        min_time: Seconds for each kernel in each pass.
        sources: As in `measure`.
    """
    known = {**_BINARY, **_UNARY}
    names = list(dict.fromkeys(["add", *(known if kernels is None else kernels)]))
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"{unknown[0]!r} cannot be measured; the kernels are {', '.join(known)}")
    size = size or (2**15 if torch.device(device).type == "cpu" else 2**24)
    a, b, out = (torch.linspace(0.5, 2, size, device=device, dtype=dtype) for _ in range(3))
    found: dict[str, list[float]] = {name: [] for name in names}
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for name in names * _PASSES:
            call = partial(known[name], *((a, b) if name in _BINARY else (a,)), out=out)
            result = benchmark(call, min_time=min_time, sources=sources, memory=False)
            if not result.joules:
                raise EnergyError(f"the energy of {name} is unknown: {'; '.join(result.warnings)}")
            found[name].append(result.joules / size)
    finally:
        torch.set_num_threads(threads)
    return Weights({name: stats.median(each) for name, each in found.items()}, result.provenance)
