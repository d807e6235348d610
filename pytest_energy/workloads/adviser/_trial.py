"""A private copy of the user's model, in which layers are tried out."""

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_energy.workloads.adviser._outputs import (
    Agreement,
    Outputs,
    agreement,
    floats,
    norm,
    relative_error,
    tensors_in,
)
from pytest_energy.workloads.factors._checks import refusal

_KINDS = nn.modules.conv._ConvNd, nn.Linear
_NOISE = 1e-3


def _call(model: nn.Module, batch: Any) -> Any:
    if isinstance(batch, dict):
        return model(**batch)
    return model(*batch) if isinstance(batch, tuple) else model(batch)


def _plain(batch: Any) -> Any:
    """A tokenizer's result is a mapping that is no dict, and autograd refuses inference tensors."""
    batch = dict(batch) if isinstance(batch, Mapping) else batch
    if any(isinstance(leaf, Tensor) and leaf.is_inference() for leaf in tree_leaves(batch)):
        return tree_map_only(Tensor, Tensor.clone, batch)
    return batch


def copied(model: nn.Module) -> nn.Module:
    """`deepcopy` alone refuses the computed tensors that pruning and `weight_norm` leave behind."""
    held = tree_leaves([vars(module) for module in model.modules()])
    memo = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    return copy.deepcopy(model, memo)


@dataclass(eq=False)
class Site:
    """A convolution or a linear layer, and where it is in the model."""

    layer: Any
    names: list[str]
    """Several, for a module that is registered more than once."""
    inputs: list[Tensor] = field(default_factory=list)
    """One for each time that the example calls it."""
    reason: str | None = None
    """Why it stays dense."""

    was_called: bool = False

    def batched(self, x: Tensor) -> Tensor:
        least = 2 if isinstance(self.layer, nn.Linear) else 4
        return x if x.ndim >= least else x[None]


Layers = Mapping[Site, nn.Module]


class _StandIn(nn.Module):
    """Gives a layer's output and its `parameters()`, and has none of its attributes."""

    def __init__(self, site: Site) -> None:
        super().__init__()
        self.site, self._layer = site, site.layer

    def forward(self, input: Tensor) -> Any:  # the name that torch's layers give it
        return self.site.layer(input)


class Trial:
    """The original's outputs, against which any changed model is judged.

    With `data`, its even batches are for fitting and its odd ones for checking. Without, the even
    and odd rows of the example are.
    """

    def __init__(self, model: nn.Module, example: Any, data: Sequence[Any] = ()) -> None:
        self.original = copied(model).eval()
        self.example = _plain(example)
        self.fitting = [_plain(batch) for batch in data[::2]]
        self._checking = [_plain(batch) for batch in data[1::2]]
        given = tree_map_only(Tensor, Tensor.clone, self.example)
        self._expected = tensors_in(_call(self.original, given))
        self._changes_input = any(
            isinstance(before, Tensor) and not torch.equal(before, after)
            for before, after in zip(tree_leaves(self.example), tree_leaves(given), strict=False)
        )
        self.has_floats = bool(floats(self._expected))
        if not self._expected or (self.has_floats and not 0 < norm(self._expected) < math.inf):
            raise ValueError(
                "the model's output for the example must hold finite floats, not all 0, or "
                "integers: a tensor, or tensors in a tuple, list, dict or dataclass"
            )
        self.start_from(self.original)
        self._rows = next((len(site.inputs[0]) for site in self.sites if site.inputs), 0)
        self.held_out = self._held_out(self.original, self._expected)
        kept_back = [part for batch in self.held_out for part in batch]
        if not any(part.numel() for part in kept_back) or not norm(floats(kept_back)) < math.inf:
            raise ValueError(
                "the model's output for the inputs that are kept back, the odd batches of data, "
                "is empty or not finite, so no limit can be checked on it"
            )

    def start_from(self, model: nn.Module) -> None:
        """Try layers in `model` from now on, which gives the original's outputs."""
        # The holder lets a model that is one layer be replaced like any other.
        self._holder = nn.ModuleDict({"model": model})
        sites: dict[nn.Module, Site] = {}
        for name, module in self._holder.named_modules(remove_duplicate=False):
            if isinstance(module, _KINDS):
                site = sites.setdefault(module, Site(module, [], reason=refusal(module)))
                site.names.append(name)
        self.sites = list(sites.values())

        def keep(layer: Any, args: tuple[Tensor, ...], kwargs: dict[str, Tensor]) -> None:
            sites[layer].was_called = True
            if sites[layer].reason:
                return
            (x,) = *args, *kwargs.values()
            if x.is_nested:
                sites[layer].reason = "its input is a nested tensor"
            elif x.numel():  # under autocast, it can have another dtype than the weight
                sites[layer].inputs.append(sites[layer].batched(x).to(layer.weight, copy=True))

        with contextlib.ExitStack() as hooks:
            for site in self.sites:
                hooks.enter_context(site.layer.register_forward_pre_hook(keep, with_kwargs=True))
            self.run(model)
        self._leave_out_what_is_read()
        for site in self.eligible:
            site.reason = None if site.inputs else "the example does not reach it"

    def _leave_out_what_is_read(self) -> None:
        while self.eligible:
            try:
                with self.replaced({site: _StandIn(site) for site in self.eligible}) as model:
                    self.run(model)
                return
            except AttributeError as error:
                if not isinstance(error.obj, _StandIn):
                    raise
                error.obj.site.reason = f"the model reads its .{error.name}"

    @property
    def model(self) -> nn.Module:
        return self._holder["model"]

    @property
    def eligible(self) -> list[Site]:
        return [site for site in self.sites if not site.reason]

    def run(self, model: nn.Module, batch: Any = None) -> Any:
        batch = self.example if batch is None else batch
        if self._changes_input:
            batch = tree_map_only(Tensor, Tensor.clone, batch)
        return _call(model, batch)

    @contextlib.contextmanager
    def replaced(self, layers: Layers) -> Iterator[nn.Module]:
        def put(site: Site, module: nn.Module) -> None:
            for name in site.names:
                self._holder.set_submodule(name, module)

        for site, layer in layers.items():
            put(site, layer)
        try:
            yield self.model
        finally:
            for site in layers:
                put(site, site.layer)

    def _held_out(self, model: nn.Module, on_example: list[Tensor]) -> Outputs:
        if self._checking:
            return [tensors_in(self.run(model, batch)) for batch in self._checking]
        odd = [part[1::2] for part in on_example if len(part) == self._rows > 1]
        return [odd or on_example]

    def error(self, model: nn.Module) -> float:
        """Relative, on the example."""
        return relative_error([tensors_in(self.run(model))], [self._expected])

    def is_unchanged(self, model: nn.Module, rounding: float) -> bool:
        found = [tensors_in(self.run(model))]
        if self.has_floats:
            return relative_error(found, [self._expected]) <= rounding
        # A few integers can stay as they are under a real change, so all that there are count.
        same = agreement(
            [*found, *self._held_out(model, found[0])], [self._expected, *self.held_out]
        )
        return same is not None and same.share == 1

    def judge(self, model: nn.Module) -> tuple[float, float, Agreement | None]:
        """The error on the example, and the error and agreement on what was kept back."""
        found = tensors_in(self.run(model))
        held_out = self._held_out(model, found)
        return (
            relative_error([found], [self._expected]),
            relative_error(held_out, self.held_out),
            agreement(held_out, self.held_out),
        )

    def keeps_answers(self, model: nn.Module, share: float) -> bool:
        """It stops at the first batch after which too many have changed."""
        best = agreement(self.held_out, self.held_out)
        found: list[list[Tensor]] = []
        for batch in self._checking:
            found.append(tensors_in(self.run(model, batch)))
            best = agreement([*found, *self.held_out[len(found) :]], self.held_out)
            if not best or best.low < share:
                return False
        same = best if self._checking else self.judge(model)[2]
        return same is not None and same.low >= share

    def warnings(self) -> list[str]:
        found = []
        if not self.sites:
            found.append(
                "no convolution was found, and no linear layer; a scripted, traced or exported "
                "model hides them"
            )
        if (noise := self.error(self.model)) > _NOISE:
            found.append(
                f"the unchanged model's output moves by {noise:.2g} between calls, which counts as "
                "error: turn off what is random in it, or keeps state"
            )
        rows = 0 if self._checking else self._rows
        if rows == 1:
            found.append("one input cannot both fit and check: other inputs will have more error")
        elif rows and all(len(part) != rows for part in self._expected):
            found.append(
                "no output has the batch as its first axis, so the limit is not checked on the "
                "kept-back inputs alone: other inputs may have more error. Give data="
            )
        return found

    def spread(self) -> float:
        """The share of the output's size that is left without its mean."""
        parts = floats(self._expected)
        return norm([part - part.mean() for part in parts]) / norm(parts) if parts else 1.0
