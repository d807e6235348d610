"""The references of the torch benchmarks: the same calls to torch, with nothing around them.

The calls are shipped in references.json, so a reference does not follow a change of the code.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor

from pytest_energy.workloads.factors import _product

_SHIPPED = Path(__file__).with_name("references.json")
BY_ONEDNN = " by oneDNN"
"""Ends the key of a benchmark's calls on a processor where oneDNN takes the large products."""


@dataclass(frozen=True)
class Recording:
    """One call of a benchmark, as Python source."""

    inputs: str
    """Makes stand-ins for the tensors that were there before, such as weights."""
    calls: str
    python_calls: int
    """How many functions that are written in Python it called."""


@cache
def _recordings() -> dict[str, Recording]:
    stored = json.loads(_SHIPPED.read_bytes()) if _SHIPPED.exists() else {}
    return {key: Recording(**fields) for key, fields in stored.items()}


def shipped(key: str) -> Recording:
    found = _recordings()
    if key not in found:
        pytest.fail(f"{key} has no recorded reference: run `make counts`", pytrace=False)
    return found.get(key + BY_ONEDNN, found[key]) if _product._ONEDNN_IS_FASTER else found[key]


def ship(key: str, recording: Recording) -> None:
    """One line for each benchmark, so that a diff shows which have changed."""
    _recordings()[key] = recording
    rows = (f"{json.dumps(k)}: {json.dumps(asdict(v))}" for k, v in sorted(_recordings().items()))
    _SHIPPED.write_text("{\n" + ",\n".join(rows) + "\n}\n", "utf-8")


def _blank(shape: Any, strides: Any, dtype: torch.dtype, requires_grad: bool) -> Tensor:
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    values = torch.rand(count, generator=torch.Generator().manual_seed(count)) - 0.5
    return values.to(dtype).as_strided(shape, strides).detach().requires_grad_(requires_grad)


def _look_at(tensor: Tensor) -> object:
    """Stands for one of the small functions in Python that lead from one call to the next."""
    return tensor.shape[0], tensor.stride(), len(tensor), tensor.numel(), tensor.is_cpu


def bare(recording: Recording, arguments: Sequence[Any]) -> Callable[[], Any]:
    """A function that makes the recorded calls, on the tensors among these arguments."""
    tensors = [each for each in arguments if isinstance(each, Tensor)]
    names = ", ".join(f"a{index}" for index in range(len(tensors)))
    source = (
        f"{recording.inputs}\n"
        f"def bare({names}):\n"
        f"    for _ in range({recording.python_calls}): look_at(anything)\n"
        f"    {recording.calls}"
    )
    space = {"torch": torch, "blank": _blank, "look_at": _look_at, "anything": torch.empty(1, 1)}
    exec(source, space)
    function: Any = space.pop("bare")  # so that no cycle keeps the stand-ins alive
    return partial(function, *tensors)
