"""A private copy of the user's model, in which layers are tried out."""

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_energy.workloads.adviser._language import Perplexity, is_language_model, next_tokens
from pytest_energy.workloads.adviser._outputs import (
    Agreement,
    Outputs,
    agreement,
    floats,
    norm,
    relative_error,
    spread,
    tensors_in,
)
from pytest_energy.workloads.factors._checks import layer_refusal

_KINDS = nn.modules.conv._ConvNd, nn.Linear
_NOISE = 1e-3
_SAMPLE_ROWS = 256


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
    sample: Tensor = field(init=False)
    """A few of the example's rows that are for fitting."""

    def batched(self, x: Tensor) -> Tensor:
        return x if x.ndim >= self.layer.weight.ndim else x[None]

    def rows(self, x: Tensor) -> Tensor:
        """A batch of its inputs or outputs, as one row for each token or pixel."""
        return (x if isinstance(self.layer, nn.Linear) else x.movedim(1, -1)).flatten(0, -2)


@dataclass(frozen=True)
class Loss:
    """What a changed model loses. All but `error`, the example's, are of the kept-back inputs."""

    error: float
    held_out_error: float
    agreement: Agreement | None
    perplexity: Perplexity | None


def tied_modules(model: nn.Module) -> dict[nn.Module, str]:
    """Those that share a parameter with another module, each with the name of one such."""
    owners: dict[Tensor, dict[nn.Module, str]] = {}
    for name, module in model.named_modules():
        for parameter in module.parameters(recurse=False):
            owners.setdefault(parameter, {})[module] = name
    return {a: name for each in owners.values() for a in each for b, name in each.items() if a != b}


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
        self.is_language_model = is_language_model(
            self.original, self.example, partial(self.run, self.original)
        )
        if self.is_language_model:
            self._take_as_text()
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

    def _take_as_text(self) -> None:
        """Its outputs are one row of all the tokens, so the example's rows are shared out first."""
        self._expected = self.outputs(self.original)
        count = len(next(leaf for leaf in tree_leaves(self.example) if isinstance(leaf, Tensor)))

        def half(first: int) -> Any:
            return tree_map_only(
                Tensor, lambda t: t[first::2] if t.shape[:1] == (count,) else t, self.example
            )

        if count > 1 and not self._checking:
            self.fitting, self._checking = [half(0)], [half(1)]

    def start_from(self, model: nn.Module) -> None:
        """Try layers in `model` from now on, which gives the original's outputs."""
        # The holder lets a model that is one layer be replaced like any other.
        self._holder = nn.ModuleDict({"model": model})
        sites, tied = dict[nn.Module, Site](), tied_modules(model)
        for name, module in self._holder.named_modules(remove_duplicate=False):
            if isinstance(module, _KINDS):
                reason = f"it is tied to {tied[module]}" if module in tied else None
                site = Site(module, [], reason=reason or layer_refusal(module))
                sites.setdefault(module, site).names.append(name)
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
        for site in self.eligible:
            site.sample = site.inputs[0][: 16 if site.inputs[0].ndim > 2 else _SAMPLE_ROWS : 2]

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

    def outputs(self, model: nn.Module, batch: Any = None) -> list[Tensor]:
        """What a model is judged on."""
        batch = self.example if batch is None else batch
        output = self.run(model, batch)
        return next_tokens(batch, output) if self.is_language_model else tensors_in(output)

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
            return [self.outputs(model, batch) for batch in self._checking]
        odd = [part[1::2] for part in on_example if len(part) == self._rows > 1]
        return [odd or on_example]

    def error(self, model: nn.Module) -> float:
        """Relative, on the example."""
        return relative_error([self.outputs(model)], [self._expected])

    def is_unchanged(self, model: nn.Module, rounding: float) -> bool:
        found = [self.outputs(model)]
        if self.has_floats:
            return relative_error(found, [self._expected]) <= rounding
        # A few integers can stay as they are under a real change, so all that there are count.
        same = agreement(
            [*found, *self._held_out(model, found[0])], [self._expected, *self.held_out]
        )
        return same is not None and same.share == 1

    def judge(self, model: nn.Module) -> Loss:
        found = self.outputs(model)
        held_out = self._held_out(model, found)
        return Loss(
            relative_error([found], [self._expected]),
            relative_error(held_out, self.held_out),
            agreement(held_out, self.held_out),
            Perplexity.of(held_out, self.held_out) if self.is_language_model else None,
        )

    def keeps_answers(self, model: nn.Module, share: float) -> bool:
        """It stops at the first batch after which too many have changed."""
        best = agreement(self.held_out, self.held_out)
        found: list[list[Tensor]] = []
        for batch in self._checking:
            found.append(self.outputs(model, batch))
            best = agreement([*found, *self.held_out[len(found) :]], self.held_out)
            if not best or best.low < share:
                return False
        same = best if self._checking else self.judge(model).agreement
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
        return spread(self._expected)
