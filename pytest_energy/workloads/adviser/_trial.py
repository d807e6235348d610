"""A private copy of the user's model, in which layers are tried out."""

import contextlib
import copy
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_energy.workloads.conv._build import refusal

_CONVOLUTIONS = nn.modules.conv._ConvNd
_MIXES = 4
_NOISE = 1e-3


def _flat(output: Any) -> list[Tensor]:
    if isinstance(output, Tensor):
        # On the CPU, since Apple's GPUs have no float64.
        return [
            (output if output.ndim else output[None]).cpu().double()
        ] * output.is_floating_point()
    if is_dataclass(output):
        output = [getattr(output, each.name) for each in fields(output)]
    parts = output.values() if isinstance(output, Mapping) else output
    listed = isinstance(output, Mapping | list | tuple)
    return [tensor for part in parts for tensor in _flat(part)] if listed else []


def _norm(parts: list[Tensor]) -> float:
    return math.hypot(*(float(part.norm()) for part in parts))


def _call(model: nn.Module, example: Any) -> Any:
    if isinstance(example, dict):
        return model(**example)
    return model(*example) if isinstance(example, tuple) else model(example)


def copied(model: nn.Module) -> nn.Module:
    """`deepcopy` alone refuses the computed tensors that pruning and `weight_norm` leave behind."""
    held = tree_leaves([vars(module) for module in model.modules()])
    memo = {id(t): t.detach().clone() for t in held if isinstance(t, Tensor) and not t.is_leaf}
    return copy.deepcopy(model, memo)


@dataclass(eq=False)
class Site:
    conv: Any
    names: list[str]
    """Several, for a module that is registered more than once."""
    inputs: list[Tensor] = field(default_factory=list)
    """One for each time that it is called."""
    gradients: list[Tensor] = field(default_factory=list)
    """At its output, of random mixes of the model's."""
    reason: str | None = None


class Trial:
    def __init__(self, model: nn.Module, example: Any) -> None:
        # The holder lets a model that is one convolution be replaced like any other.
        self._holder = nn.ModuleDict({"model": copied(model).eval()})
        self._example = dict(example) if isinstance(example, Mapping) else example
        sites: dict[nn.Module, Site] = {}
        for name, module in self._holder.named_modules(remove_duplicate=False):
            if isinstance(module, _CONVOLUTIONS):
                sites.setdefault(module, Site(module, [], reason=refusal(module))).names.append(
                    name
                )
        self.sites = list(sites.values())

        def keep(conv: Any, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], _: object) -> None:
            (x,) = *args, *kwargs.values()
            if x.numel():  # under autocast, it can have another dtype than the weight
                sites[conv].inputs.append(
                    (x if x.ndim == 4 else x[None]).to(conv.weight, copy=True)
                )

        with contextlib.ExitStack() as hooks:
            for site in self.sites:
                if not site.reason:
                    hooks.enter_context(site.conv.register_forward_hook(keep, with_kwargs=True))
            given = tree_map_only(Tensor, Tensor.clone, self._example)
            self._expected = _flat(_call(self.model, given))
        self._changes_input = any(
            isinstance(before, Tensor) and not torch.equal(before, after)
            for before, after in zip(tree_leaves(self._example), tree_leaves(given), strict=False)
        )
        for site in self.sites:
            site.reason = site.reason or (None if site.inputs else "the example does not reach it")
        self.images = min((len(site.inputs[0]) for site in self.sites if site.inputs), default=0)
        if not 0 < _norm(self._expected) < float("inf"):
            raise ValueError(
                "the model's output for the example must hold finite floats, not all 0: "
                "a tensor, or tensors in a tuple, list, dict or dataclass"
            )

        # Without gradients, all of a layer's outputs count the same.
        with contextlib.suppress(RuntimeError), torch.enable_grad():
            self._take_gradients()

    def _take_gradients(self) -> None:
        probes: list[tuple[Site, Tensor]] = []
        sites = {site.conv: site for site in self.sites if not site.reason}

        def probe(module: nn.Module, inputs: object, output: Tensor) -> Tensor:
            probes.append((sites[module], torch.zeros_like(output, requires_grad=True)))
            return output + probes[-1][1]

        with contextlib.ExitStack() as hooks:
            for conv in sites:
                hooks.enter_context(conv.register_forward_hook(probe))
            outputs = _flat(self.run(self.model))
        generator = torch.Generator().manual_seed(0)
        for _ in range(_MIXES if probes else 0):
            mix = [
                (y * torch.randn(y.shape, generator=generator, device="cpu").to(y)).sum()
                for y in outputs
            ]
            found = torch.autograd.grad(
                torch.stack(mix).sum(),
                [p for _, p in probes],
                retain_graph=True,
                materialize_grads=True,
            )
            for (site, _), gradient in zip(probes, found, strict=True):
                site.gradients.append(gradient if gradient.ndim == 4 else gradient[None])

    @property
    def model(self) -> nn.Module:
        return self._holder["model"]

    def run(self, model: nn.Module) -> Any:
        if self._changes_input:
            return _call(model, tree_map_only(Tensor, Tensor.clone, self._example))
        return _call(model, self._example)

    @contextlib.contextmanager
    def replaced(self, layers: Mapping[Site, nn.Module]) -> Iterator[nn.Module]:
        def put(site: Site, module: nn.Module) -> None:
            for name in site.names:
                self._holder.set_submodule(name, module)

        for site, layer in layers.items():
            put(site, layer)
        try:
            yield self.model
        finally:
            for site in layers:
                put(site, site.conv)

    def errors(self, layers: Mapping[Site, nn.Module]) -> tuple[float, float]:
        """Relative: on the whole example, and on the images that no layer was fitted to."""
        with self.replaced(layers) as model:
            found = _flat(self.run(model))
        if [part.shape for part in found] != [part.shape for part in self._expected]:
            return math.inf, math.inf
        gaps = [a - b for a, b in zip(found, self._expected, strict=True)]
        whole = _norm(gaps) / _norm(self._expected)
        missed, size = (
            _norm([part[1::2] for part in parts if len(part) == self.images])
            for parts in (gaps, self._expected)
        )
        return (
            (whole, missed / size if size else whole) if whole < math.inf else (math.inf, math.inf)
        )

    def error(self, layers: Mapping[Site, nn.Module]) -> float:
        return max(self.errors(layers))

    def warnings(self) -> list[str]:
        found = []
        if not self.sites:
            found.append(
                "no convolution was found; a scripted, traced or exported model hides them"
            )
        if (noise := self.error({})) > _NOISE:
            found.append(
                f"the unchanged model's output moves by {noise:.2g} between calls, which counts as "
                "error: turn off what is random in it, or keeps state"
            )
        if self.images == 1:
            found.append("one image cannot both fit and check: other inputs will have more error")
        elif self.images and all(len(part) != self.images for part in self._expected):
            found.append(
                "no output has the batch as its first axis, so the limit is not checked on the "
                "kept-back images alone: other inputs may have more error"
            )
        spread = _norm([part - part.mean() for part in self._expected]) / _norm(self._expected)
        if 0 < spread < 0.5:
            found.append(
                f"the output is mostly a constant, so its error is {1 / spread:.1f} times as large "
                "beside its spread; for a classifier, a quality function is the safer limit"
            )
        return found
