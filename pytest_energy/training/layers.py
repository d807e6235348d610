"""`profile_layers()`: what each module of a torch model costs."""

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from warnings import catch_warnings, filterwarnings

from ..errors import needs_extra
from ..instruments.accelerators import torch_cuda, wait_for_queued_work
from ..instruments.memory import heap
from ..measuring.ledger import Ledger
from ..measuring.schedules import Plan
from ..sources.pool import Sources
from ..sources.sensors import Sensors
from ..sources.shared_state import this_process
from ..text.console import for_console
from ..text.html import notebook_table
from ..text.tables import align
from ..text.units import format_bytes, format_count, format_joules, format_seconds
from ..warning import CodedWarning

with needs_extra("tensor"):
    import torch

    from ..ops import count_ops

_FEWEST_TURNS, _TURN_SECONDS, _COARSE_TURN_STEPS = 3, 0.02, 12
_LARGEST_GAP = 0.1
_SHOWN_ROWS = 25
_COMPILED = CodedWarning(
    "torch.compile fuses layers, so these are the figures of the model without it", "uncompiled"
)
_NO_LAYERS = CodedWarning(
    "none of its modules was seen to run, as in a scripted, traced or exported model: "
    "profile the model that it was made from",
    "no-layers",
)


@dataclass(frozen=True)
class Layer:
    """One module in one pass of the model, over all the times that it is called.

    `joules`, `seconds` and `macs` are its own, without the modules that it calls, so the rows add
    up. `peak_memory` is the most bytes of tensors that one call made and held, with those modules.
    """

    name: str
    kind: str
    calls: int
    joules: float | None
    seconds: float
    peak_memory: int
    macs: int


@dataclass(frozen=True)
class Layers:
    """What `profile_layers` gives. `joules` and `seconds` are those of the model measured whole."""

    rows: list[Layer]
    joules: float | None
    seconds: float
    provenance: str
    warnings: list[CodedWarning]

    def _table(self) -> list[list[str]]:
        ranked = sorted(self.rows, key=lambda row: (-(row.joules or 0), -row.seconds))
        rows = [
            [
                row.name, row.kind, format_joules(row.joules), format_seconds(row.seconds),
                format_bytes(row.peak_memory), format_count(row.macs),
            ]
            for row in ranked[:_SHOWN_ROWS]
        ]  # fmt: skip
        if len(ranked) > _SHOWN_ROWS:
            rows.append([f"and {len(ranked) - _SHOWN_ROWS} more", *[""] * 5])
        return [["layer", "kind", "energy", "time", "peak memory", "MACs"], *rows]

    @property
    def _caption(self) -> str:
        whole = f"{format_joules(self.joules)} ({self.provenance})"
        return f"the whole model: {whole}, {format_seconds(self.seconds)}"

    def __str__(self) -> str:
        warnings = (f"warning: {warning}" for warning in self.warnings)
        return for_console("\n".join([self._caption, *align(self._table()), *warnings]))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return notebook_table(self._caption, self._table(), self.warnings)


def profile_layers(
    model: torch.nn.Module, batch: Any, *, min_time: float = 2.0, sources: Sources = None
) -> Layers:
    """Measure each module of a model in place, in evaluation mode and without gradients.

    >>> layers = profile_layers(model, torch.ones(8, 3, 224, 224))
    >>> max(layers.rows, key=lambda row: row.joules).name

    The model's modes, hooks and saved buffers, and torch's random state, are left as they were.

    Args:
        batch: The model's argument. A tuple is several, and a mapping is keyword arguments.
        min_time: Seconds to keep calling the model.
        sources: As in `measure()`.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"expected a torch.nn.Module, got {type(model).__name__}")
    seconds, sensors = Plan(min_time).seconds, this_process().pool.sensors(sources)
    several = isinstance(batch, tuple) and not isinstance(batch, torch.nn.utils.rnn.PackedSequence)
    args = () if isinstance(batch, Mapping) else batch if several else (batch,)
    kwargs = batch if isinstance(batch, Mapping) else {}
    warnings = [_COMPILED] if any(map(_is_compiled, model.modules())) else []
    model = getattr(model, "_orig_mod", model)
    modules = {
        name.replace("._orig_mod", "") or f"({type(model).__name__})": each
        for name, each in model.named_modules()
    }
    heap.steady()
    with left_as_it_was(model), _uncompiled():
        (call := lambda: model(*args, **kwargs))()
        counts = _Counts()
        with _hooked(modules, counts.enter, counts.leave):
            _as_root(call, modules, counts.enter, counts.leave)
        whole, parts = _measure(call, modules, sensors, seconds, warnings)
    rows = [
        Layer(
            name,
            type(modules[name]).__name__,
            calls,
            *parts[name],
            counts.peaks[name],
            counts.macs[name],
        )
        for name, calls in counts.calls.items()
        if name in parts
    ]
    if len(rows) == 1 and next(model.children(), None) is not None:
        warnings.append(_NO_LAYERS)
    if counts.uncounted:
        text = f"operators without a rule are not in the MACs: {', '.join(counts.uncounted)}"
        warnings.append(CodedWarning(text, "uncounted"))
    if whole[0] and abs((ratio := sum(r.joules or 0 for r in rows) / whole[0]) - 1) > _LARGEST_GAP:
        text = (
            f"the layers add up to {ratio:.0%} of the whole: watching each of them changes its cost"
        )
        warnings.append(CodedWarning(text, "layers-differ"))
    return Layers(rows, *whole, sensors.provenance, list(dict.fromkeys(warnings)))


Modules = Mapping[str, torch.nn.Module]
Event = Callable[[str], None]
Figures = tuple[float | None, float]
"""Joules and seconds."""


@contextlib.contextmanager
def left_as_it_was(model: torch.nn.Module) -> Iterator[None]:
    """Evaluate without gradients, and then restore modes, buffers and the random state."""
    modes = {module: module.training for module in model.modules()}
    gpus = {each.device.index for each in (*model.parameters(), *model.buffers()) if each.is_cuda}
    # Some buffers, such as a quantization observer's, learn from the batch even in evaluation.
    state = {id(each) for each in model.state_dict(keep_vars=True).values()}
    buffers = [(each, each.data) for each in model.buffers() if id(each) in state and _plain(each)]
    try:
        with torch.random.fork_rng(sorted(gpus)), torch.no_grad():
            for buffer, data in buffers:
                buffer.data = data.clone()
            model.eval()
            yield
    finally:
        for module, training in modes.items():
            if module.training != training:  # `train` may do more, as unmerge a LoRA layer
                module.train(training)
        for module, training in modes.items():  # one that two parents share follows the last
            module.training = training
        for buffer, data in buffers:
            buffer.data = data


def _is_compiled(module: torch.nn.Module) -> bool:
    """By ``torch.compile(module)``, ``module.compile()``, or a compiled `forward`."""
    forward = getattr(module, "forward", None)
    in_place = getattr(module, "_compiled_call_impl", None)
    return bool(in_place) or hasattr(module, "_orig_mod") or hasattr(forward, "get_compiler_config")


@contextlib.contextmanager
def _uncompiled() -> Iterator[None]:
    if "torch._dynamo" not in sys.modules:  # so nothing is compiled, and the import takes seconds
        yield
        return
    with torch.compiler.set_stance("force_eager"), catch_warnings():
        filterwarnings("ignore", ".*global hooks on modules")  # those that count operations
        yield


def _plain(tensor: torch.Tensor) -> bool:
    is_dense = type(tensor) is torch.Tensor and tensor.layout == torch.strided
    return is_dense and not tensor.is_inference()


@contextlib.contextmanager
def _hooked(modules: Modules, enter: Event, leave: Event) -> Iterator[None]:
    """A scripted module takes no hooks, so its cost stays with its caller."""
    with contextlib.ExitStack() as hooks:
        for name, module in list(modules.items())[1:]:
            if not isinstance(module, torch.jit.ScriptModule):
                before = module.register_forward_pre_hook(lambda *_, n=name: enter(n), prepend=True)
                after = module.register_forward_hook(lambda *_, n=name: leave(n), always_call=True)
                hooks.callback(before.remove)
                hooks.callback(after.remove)
        yield


def _as_root(call: Callable[[], object], modules: Modules, enter: Event, leave: Event) -> None:
    enter(root := next(iter(modules)))
    try:
        call()
    finally:
        leave(root)


class _Counts:
    def __init__(self) -> None:
        self.calls, self.macs, self.peaks = Counter[str](), Counter[str](), Counter[str]()
        self.uncounted: Sequence[str] = ()
        self._open: list[tuple[str, Any, Any]] = []

    def enter(self, name: str) -> None:
        self.calls[name] += 1
        counting = count_ops()
        self._open.append((name, counting, counting.__enter__()))

    def leave(self, name: str) -> None:
        _, counting, counts = self._open.pop()
        counting.__exit__(None, None, None)
        self.macs[name] += counts.macs
        self.peaks[name] = max(self.peaks[name], counts.peak_tensor_memory)
        self.uncounted = list(counts.uncounted)
        if self._open:
            self.macs[self._open[-1][0]] -= counts.macs


def _measure(
    call: Callable[[], object],
    modules: Modules,
    sensors: Sensors,
    seconds: float,
    warnings: list[CodedWarning],
) -> tuple[Figures, dict[str, Figures]]:
    """Passes with and without hooks take turns, so that both meet the same noise."""
    now, is_estimate = sensors.clock.now, sensors.provenance == "estimated"
    step = max((channel.resolution_seconds for channel in sensors.coarse), default=0)
    ledger = Ledger(sensors, "", read_sensors=not is_estimate, children=False)
    turns: dict[bool, list[tuple[float | None, float, int]]] = {False: [], True: []}

    on_cpu = all(each.is_cpu for each in next(iter(modules.values())).parameters())
    wait = wait_for_queued_work if torch_cuda() or not on_cpu else list

    def enter(name: str) -> None:
        wait()
        ledger.enter(name)

    def leave(name: str) -> None:
        wait()
        ledger.leave(name)

    def take_turn(watched: bool) -> None:
        start, calls = sensors.start(sensors.channels), 0
        while not calls or now() - start[0] < max(_TURN_SECONDS, _COARSE_TURN_STEPS * step):
            _as_root(call, modules, enter, leave) if watched else (call(), wait_for_queued_work())
            calls += 1
        end = sensors.end(sensors.channels)
        took, _, domains = sensors.between(sensors.channels, start, end, warnings)
        turns[watched].append(
            (sensors.total({n: r.joules for n, r in domains.items()}), took, calls)
        )

    def per_call(watched: bool) -> Figures:
        joules, took, calls = zip(*turns[watched], strict=True)
        return None if None in joules else sum(joules) / sum(calls), sum(took) / sum(calls)

    sensors.hold()
    try:
        deadline = now() + seconds
        while len(turns[True]) < (1 if step else _FEWEST_TURNS) or now() < deadline:
            take_turn(False)
            with _hooked(modules, enter, leave):
                take_turn(True)
    finally:
        sensors.release()
    joules, calls = per_call(True)[0], sum(turn[2] for turn in turns[True])
    costs = {name: cost for name, cost in ledger.costs.items() if name}
    # What the quick sensors do not show is shared out by time: for an estimate, by CPU time.
    weights = {n: cost.cpu_seconds if is_estimate else cost.seconds for n, cost in costs.items()}
    rest = max(0.0, (joules or 0) - sum(cost.joules for cost in costs.values()) / calls)
    parts = {
        name: (
            joules and cost.joules / calls + rest * weights[name] / (sum(weights.values()) or 1),
            cost.seconds / calls,
        )
        for name, cost in costs.items()
    }
    return per_call(False), parts
