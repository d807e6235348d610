"""Which modules an operator runs in, forward or backward."""

import contextlib
import threading
from bisect import bisect_right
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook


class Scopes:
    """A tracker of the modules that an operator runs in.

    torch's own tracker puts hooks on tensors, which `autograd.grad` refuses. Here each node of
    the graph is traced to its module by its sequence number.
    """

    def __init__(self) -> None:
        self._thread = threading.get_ident()
        self._names = WeakKeyDictionary[nn.Module, tuple[str, ...]]()
        self._roots: dict[str, int] = {}
        self._stack: list[tuple[str, ...]] = [()]
        self._numbers: list[int] = []
        self._scopes: list[tuple[str, ...]] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with (
            register_module_forward_pre_hook(self._enter),
            register_module_forward_hook(self._leave, always_call=True),
        ):
            yield

    def current(self) -> tuple[str, ...]:
        node = torch._C._current_autograd_node()
        if node is None or len(self._stack) > 1:
            return self._stack[-1]
        index = bisect_right(self._numbers, node._sequence_nr())
        # A node that only stores a gradient has the highest possible number.
        return self._scopes[index - 1] if index else ()

    def _name(self, root: nn.Module) -> None:
        kind = type(root).__name__
        self._roots[kind] = count = self._roots.get(kind, 0) + 1
        for path, module in root.named_modules(prefix=kind if count == 1 else f"{kind}#{count}"):
            # Containers such as ModuleList are never called, and still get their tally.
            parts = path.split(".")
            lineage = tuple(".".join(parts[:depth]) for depth in range(1, len(parts) + 1))
            self._names.setdefault(module, lineage)

    def _enter(self, module: nn.Module, *_: object) -> None:
        if threading.get_ident() == self._thread:
            if module not in self._names:
                self._name(module)
            self._stack.append(tuple(dict.fromkeys(self._stack[-1] + self._names[module])))
            self._note()

    def _leave(self, *_: object) -> None:
        if threading.get_ident() == self._thread and len(self._stack) > 1:
            self._stack.pop()
            self._note()

    def _note(self) -> None:
        number = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
        if self._numbers[-1:] == [number]:
            self._scopes[-1] = self._stack[-1]
        else:
            self._numbers.append(number)
            self._scopes.append(self._stack[-1])
