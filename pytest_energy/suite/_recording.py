"""Writing down the calls that a function makes to torch, as lines of Python."""

import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name

from pytest_energy.suite._bare import Recording

_METHOD, _PROPERTY = "torch.Tensor.", ".__get__"
_WORK_WITHOUT_A_TENSOR = (".item", ".tolist", "__float__", "__bool__", "__setitem__")
"""Any other call that gives no tensor only asks for a shape or the like."""


def record(function: Callable[..., Any], *arguments: Any) -> Recording:
    """The second call, since the first fills caches."""
    function(*arguments)
    with _Recorder(arguments) as recorder:
        result = function(*arguments)
    calls = "; ".join([*recorder.lines, f"return [{', '.join(recorder.alive)}]"])
    del result
    return Recording("; ".join(recorder.inputs), calls, _python_calls(function, arguments))


def _python_calls(function: Callable[..., Any], arguments: Sequence[Any]) -> int:
    events: list[str] = []
    before = sys.getprofile()
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        function(*arguments)
    finally:
        sys.setprofile(before)
    return events.count("call")


class _Recorder(TorchFunctionMode):
    """Names tensors `a0`… if they are arguments, `w0`… if they were there before, or else `t0`…."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        super().__init__()
        self.inputs: list[str] = []
        self.lines: list[str] = []
        self.alive: list[str] = []
        self._made = 0
        self._kept = [each for each in arguments if isinstance(each, Tensor)]
        self._names = {id(tensor): f"a{index}" for index, tensor in enumerate(self._kept)}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = resolve_name(func) or f"{func.__module__}.{func.__name__}"
        parts = result if isinstance(result, tuple | list) else [result]
        if any(isinstance(part, Tensor) for part in parts):
            call = self._call(name, args, kwargs or {})
            targets = [self._target(part) for part in parts]
            if parts is result:
                call = f"[{', '.join(target or '_' for target in targets)}] = {call}"
            elif targets[0]:
                call = f"{targets[0]} = {call}"
            self.lines.append(call)
        elif name.endswith(_WORK_WITHOUT_A_TENSOR):
            self.lines.append(self._call(name, args, kwargs or {}))
        return result

    def _call(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> str:
        if name == f"{_METHOD}__getitem__":
            return f"{self._text(args[0])}[{self._index(args[1])}]"
        given = [*map(self._text, args), *(f"{k}={self._text(v)}" for k, v in kwargs.items())]
        if name.startswith(_METHOD):
            name = f"{given.pop(0)}.{name.removeprefix(_METHOD)}"
        if name.endswith(_PROPERTY):
            return name.removesuffix(_PROPERTY)
        return f"{name}({', '.join(given)})"

    def _index(self, value: Any) -> str:
        if isinstance(value, tuple):
            return ",".join(map(self._index, value))
        if isinstance(value, slice):
            ends = (value.start, value.stop, value.step)
            return ":".join("" if end is None else str(end) for end in ends).removesuffix(":")
        return self._text(value)

    def _text(self, value: Any) -> str:
        if isinstance(value, tuple | list):
            items = "".join(f"{self._text(item)}," for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items})"
        if isinstance(value, torch.device):
            return repr(str(value))
        if not isinstance(value, Tensor | torch.Generator):
            return repr(value)
        if id(value) not in self._names:
            self._meet(value)
        return self._names[id(value)]

    def _meet(self, value: Any) -> None:
        """Something that no recorded call has made."""
        name = self._names[id(value)] = f"w{len(self._kept)}"
        self._kept.append(value)
        if isinstance(value, torch.Generator):
            self.lines.append(f"{name} = torch.Generator().manual_seed({value.initial_seed()})")
        else:
            layout = f"{tuple(value.shape)}, {value.stride()}, {value.dtype}, {value.requires_grad}"
            self.inputs.append(f"{name} = blank({layout})")

    def _target(self, part: Any) -> str:
        """The name for a result. An operation in place gives a tensor that has one already."""
        if not isinstance(part, Tensor) or id(part) in self._names:
            return ""
        name = self._names[id(part)] = f"t{self._made}"
        self._made += 1
        self.alive.append(name)
        weakref.finalize(part, self._freed, id(part))
        return name

    def _freed(self, identity: int) -> None:
        """It goes when the original went, so that the peak of memory is the same."""
        name = self._names.pop(identity)
        self.alive.remove(name)
        self.lines.append(f"del {name}")
