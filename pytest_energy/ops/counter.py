"""`count_ops()`: watching every operator that torch dispatches."""

import contextlib
import gc
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .rules import count_call, plain_name
from .scopes import Scopes
from .tally import Counts, Tally


@contextlib.contextmanager
def count_ops() -> Iterator[Counts]:
    """Count what torch executes for this thread in the block, forward and backward."""
    counts, scopes, collecting = Counts(), Scopes(), gc.isenabled()
    # When the cycle collector runs is chance, and the peak must not depend on it.
    gc.disable()
    try:
        with scopes.watching(), _Counter(counts, scopes):
            yield counts
    finally:
        if collecting:
            gc.enable()


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


@dataclass
class _Allocation:
    size: int
    makers: list[Tally]
    """Empty once it has been counted as an intermediate."""
    watch: object


class _Counter(TorchDispatchMode):
    def __init__(self, counts: Counts, scopes: Scopes) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._counts, self._scopes = counts, scopes
        self._alive: dict[int, _Allocation] = {}
        self._level = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim":
            return func(*args, **kwargs)
        if torch.is_inference_mode_enabled():
            # There, operators such as linear arrive whole instead of as those that they run.
            with self:
                if (out := func.decompose(*args, **kwargs)) is not NotImplemented:
                    return out
        out = func(*args, **kwargs)
        self._record(func, args, kwargs, out)
        return out

    def _record(self, func: Any, args: tuple[Any, ...], kwargs: Any, out: Any) -> None:
        counts, name = self._counts, plain_name(func)
        tallies = [counts, _tally(counts.by_operator, name)]
        tallies += [_tally(counts.by_module, scope) for scope in self._scopes.current()]
        inputs = list(_tensors([*args, *kwargs.values()]))
        # The shape of a sparse or nested tensor does not tell how much work it is.
        work = count_call(func, args, kwargs, out) if all(map(_is_plain, inputs)) else None
        allocated = 0
        if not func.is_view and name != "_unsafe_view":
            allocated = self._follow_memory(inputs, out, tallies)
        for tally in tallies:
            tally.calls += 1
            if allocated:
                tally.allocated_bytes += allocated
                tally.peak_tensor_memory = max(tally.peak_tensor_memory, self._level)
            if work is None:
                tally.uncounted[name] = tally.uncounted.get(name, 0) + 1
                continue
            tally.macs += work.macs
            for kernel, count in work.kernels.items():
                if count:
                    tally.kernels[kernel] = tally.kernels.get(kernel, 0) + count

    def _follow_memory(self, inputs: list[torch.Tensor], out: Any, makers: list[Tally]) -> int:
        read = {tensor.untyped_storage()._cdata for tensor in filter(_is_plain, inputs)}
        storages = [tensor.untyped_storage() for tensor in filter(_is_plain, _tensors([out]))]
        # A tensor that is only changed in place may still be the result.
        for key in read.difference(storage._cdata for storage in storages):
            if allocation := self._alive.get(key):
                while allocation.makers:
                    allocation.makers.pop().intermediate_bytes += allocation.size
        allocated = 0
        for storage in storages:
            if (key := storage._cdata) not in read and key not in self._alive:
                watch = weakref.ref(storage, lambda _, key=key: self._free(key))  # type: ignore[misc]
                self._alive[key] = _Allocation(size := storage.nbytes(), list(makers), watch)
                self._level += size
                allocated += size
        return allocated

    def _free(self, key: int) -> None:
        self._level -= self._alive.pop(key).size


def _tally(tallies: dict[str, Tally], name: str) -> Tally:
    if name not in tallies:
        tallies[name] = Tally()
    return tallies[name]
