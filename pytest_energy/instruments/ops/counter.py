"""`count_ops()`: watching every operator that torch dispatches."""

import contextlib
import gc
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.utils._python_dispatch import TorchDispatchMode

from .quantized import HIDDEN_PRODUCTS
from .rules import Arithmetic, count_call, is_plain, plain_name
from .scopes import Scopes
from .tally import Counts, Tally

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@contextlib.contextmanager
def count_ops() -> Iterator[Counts]:
    """Count what torch executes for this thread in the block, forward and backward.

    The counts fill as the block runs. They are the same on every machine. An operator without a
    rule is listed in `uncounted`, and its arithmetic is missing from the other figures.

    Example:
        >>> layer, batch = torch.nn.Linear(64, 10), torch.ones(32, 64)
        >>> with count_ops() as ops:
        ...     output = layer(batch)
        >>> ops.macs, ops.uncounted
        (20480, {})
    """
    counts, scopes = Counts(), Scopes()
    with _SETTINGS, scopes.watching(), _Counter(counts, scopes):
        yield counts


@contextlib.contextmanager
def _hidden_products_shown() -> Iterator[None]:
    """Autograd would run them before a counter is asked. They need none, so it is skipped."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in HIDDEN_PRODUCTS:
            if hasattr(torch.ops.aten, name):
                library.impl(name, torch.library.fallthrough_kernel, "AutogradCPU")
        yield


class _Settings:
    """Those of the whole process, held until the last counter of any thread ends."""

    def __init__(self) -> None:
        self._lock, self._users, self._undo = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            # A compiled function that meets a dispatch mode is never run compiled again.
            if "torch._dynamo" in sys.modules and hasattr(torch.compiler, "set_stance"):
                self._undo.enter_context(torch.compiler.set_stance("force_eager"))
            # When the cycle collector runs is chance, and the peak must not depend on it.
            if gc.isenabled():
                gc.disable()
                self._undo.callback(gc.enable)
            if not self._users:
                self._undo.enter_context(_hidden_products_shown())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


_SETTINGS = _Settings()


def _tensors(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _arrives_whole(func: Any, inputs: list[torch.Tensor]) -> bool:
    """Where autograd is bypassed, operators such as linear come instead of those that they run."""
    return (
        (torch.is_inference_mode_enabled() or any(map(torch.is_inference, inputs)))
        and all(map(is_plain, inputs))
        and plain_name(func) not in HIDDEN_PRODUCTS
        and torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), _COMPOSITE)
    )


@dataclass
class _Allocation:
    size: int
    makers: list[Tally]
    """Empty once it has been counted as an intermediate."""
    holders: list[Tally]
    """Those whose peak it counts towards: its makers, or whoever resized it last."""
    watch: object


class _Counter(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, counts: Counts, scopes: Scopes) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        _accept_higher_order_operators()
        self._counts, self._scopes = counts, scopes
        self._alive: dict[int, _Allocation] = {}
        self._held = Counter[int]()
        """The bytes that are alive of each tally's own tensors, by its `id`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it means importing it, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prim":
            return func(*args, **kwargs)
        inputs = list(_tensors([*args, *kwargs.values()]))
        if isinstance(func, HigherOrderOperator):  # such as torch.cond, whose inside is hidden
            out = func(*args, **kwargs)
            self._record(func.__name__, None, inputs, out)
            return out
        if _arrives_whole(func, inputs):
            # Not func.decompose, which prefers the compiler's Python versions to what really runs.
            with self:
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        out, name = func(*args, **kwargs), plain_name(func)
        work = count_call(func, args, kwargs, out, plain=all(map(is_plain, inputs)))
        if func.is_view or name == "_unsafe_view":
            self._record(name, work, [], None)
        else:
            self._record(name, work, inputs, out)
        return out

    def _record(
        self, name: str, work: Arithmetic | None, inputs: list[torch.Tensor], out: Any
    ) -> None:
        counts = self._counts
        tallies = [counts, _tally(counts.by_operator, name)]
        tallies += [_tally(counts.by_module, scope) for scope in self._scopes.current()]
        allocated = self._follow_memory(inputs, out, tallies)
        for tally in tallies:
            tally.calls += 1
            if allocated:
                tally.allocated_bytes += allocated
                tally.peak_tensor_memory = max(tally.peak_tensor_memory, self._held[id(tally)])
            if work is None:
                tally.uncounted[name] = tally.uncounted.get(name, 0) + 1
                continue
            tally.macs += work.macs
            for kernel, count in work.kernels.items():
                if count:
                    tally.kernels[kernel] = tally.kernels.get(kernel, 0) + count

    def _follow_memory(self, inputs: list[torch.Tensor], out: Any, makers: list[Tally]) -> int:
        read = {tensor.untyped_storage()._cdata for tensor in filter(is_plain, inputs)}
        storages = [tensor.untyped_storage() for tensor in filter(is_plain, _tensors([out]))]
        # A tensor that is only changed in place may still be the result.
        for key in read.difference(storage._cdata for storage in storages):
            if allocation := self._alive.get(key):
                while allocation.makers:
                    allocation.makers.pop().intermediate_bytes += allocation.size
        allocated = 0
        for storage in storages:
            if (key := storage._cdata) not in read and key not in self._alive:
                watch = weakref.ref(storage, lambda _, key=key: self._free(key))  # type: ignore[misc]
                self._alive[key] = _Allocation(0, list(makers), [], watch)
            allocation = self._alive.get(key)  # `out=` and resize_ grow an older one
            if allocation and (growth := storage.nbytes() - allocation.size):
                self._hold(allocation.holders, -allocation.size)
                allocation.size, allocation.holders = allocation.size + growth, makers
                self._hold(makers, allocation.size)
                allocated += growth
        return allocated

    def _free(self, key: int) -> None:
        allocation = self._alive.pop(key)
        self._hold(allocation.holders, -allocation.size)

    def _hold(self, tallies: list[Tally], size: int) -> None:
        for tally in tallies:
            self._held[id(tally)] += size


def _accept_higher_order_operators() -> None:
    """Before torch 2.9, each such operator has to be told of each mode."""
    if not hasattr(TorchDispatchMode, "supports_higher_order_operators"):
        for operator in torch._ops._higher_order_ops.values():
            if _Counter not in operator.python_key_table:
                operator.py_impl(_Counter)(partial(_hand_over, operator))


def _hand_over(operator: Any, mode: _Counter, *args: Any, **kwargs: Any) -> Any:
    return mode.__torch_dispatch__(operator, (), args, kwargs)


def _tally(tallies: dict[str, Tally], name: str) -> Tally:
    if name not in tallies:
        tallies[name] = Tally()
    return tallies[name]
