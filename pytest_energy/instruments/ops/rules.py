"""The arithmetic of one call of an operator, from the shapes of its arguments."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor, strided
from torch.utils import flop_counter

from . import quantized, recipes
from .recipes import recipe

Arguments = Mapping[str, Any]
"""By their names in the operator's schema, without those left at their defaults."""


class Arithmetic(NamedTuple):
    """What one call of an operator computes."""

    macs: int
    kernels: Counter[str]


def _times(kernels: Counter[str] | str, count: int) -> Counter[str]:
    each = recipe(kernels) if isinstance(kernels, str) else kernels
    return Counter({name: n * count for name, n in each.items()})


def _size(value: Any) -> int:
    """Elements of a tensor, of the first of several results, or of a scalar."""
    value = value[0] if isinstance(value, tuple | list) else value
    return value.numel() if isinstance(value, Tensor) else 1


def is_plain(tensor: Tensor) -> bool:
    return tensor.layout == strided and not tensor.is_nested


def _first(arguments: Arguments) -> Any:
    return next(iter(arguments.values()))


def _products(macs: int, sums: int, more: Counter[str] | None = None) -> Arithmetic:
    """A sum of k products takes k − 1 additions. `sums` counts those that start from nothing."""
    return Arithmetic(macs, Counter(mul=macs, add=max(0, macs - sums)) + (more or Counter()))


def _pointwise(name: str, given: Arguments, size: int) -> Counter[str]:
    kernels = recipes.PER_OUTPUT[name]
    exponent = given.get("exponent")
    if name == "pow" and isinstance(exponent, int | float) and exponent in (0.5, 1, 2, 3):
        kernels = recipe("sqrt" if exponent == 0.5 else "mul " * int(exponent - 1))
    if name == "clamp" and (given.get("min") is None or given.get("max") is None):
        kernels = recipe("compare")
    factor = given.get("value" if name.startswith("addc") else "alpha", 1)
    if isinstance(factor, int | float) and factor != 1:
        kernels = kernels + recipe("mul")
    return _times(kernels, size)


def _matrix_product(given: Arguments, out: Any, macs: int) -> Arithmetic:
    adds = "self" in given and not given.keys().isdisjoint(("mat1", "batch1", "mat", "vec1"))
    scaled = sum(given.get(name, 1) not in (0, 1) for name in ("alpha", "beta"))
    started = given.get("bias") is not None or (adds and given.get("beta", 1) != 0)
    return _products(macs, 0 if started else _size(out), _times("mul", scaled * _size(out)))


def _convolution_backward(given: Arguments, out: Any) -> Arithmetic:
    # torch's own formula overstates the weight gradient of a grouped convolution.
    swept = given["input"] if given["transposed"] else given["grad_output"]
    forward = swept.numel() * math.prod(given["weight"].shape[1:])
    wanted = [grad.numel() for grad, on in zip(out[:2], given["output_mask"], strict=False) if on]
    bias = given["grad_output"].numel() - out[2].numel() if given["output_mask"][2] else 0
    return _products(forward * len(wanted), sum(wanted), _times("add", bias))


def _attention(given: Arguments, out: Any, backward: bool = False) -> Arithmetic:
    query, key, value = given["query"], given["key"], given["value"]
    scores = math.prod(query.shape[:-1]) * key.shape[-2]
    depth, width = query.shape[-1], value.shape[-1]
    softmax = _times(f"mul {recipes.SOFTMAX}", scores)
    if not backward:
        return _products(scores * (depth + width), scores + _size(out), softmax)
    # The fused kernels compute the scores again, rather than keep them.
    sums = 2 * scores + query.numel() + key.numel() + value.numel()
    more = softmax + _times(recipes.SOFTMAX_BACKWARD, scores)
    return _products(scores * (3 * depth + 2 * width), sums, more)


def _multi_head(query: Tensor, key: Tensor, heads: int) -> Arithmetic:
    width = query.shape[-1]
    scores = query.numel() // width * key.shape[-2]
    projections = 2 * (query.numel() + key.numel()) * width
    softmax = _times(f"mul {recipes.SOFTMAX}", scores * heads)
    return _products(projections + 2 * scores * width, scores * heads + query.numel(), softmax)


def _total(parts: list[Arithmetic]) -> Arithmetic:
    return Arithmetic(
        sum(part.macs for part in parts), sum((part.kernels for part in parts), Counter())
    )


def _encoder_layer(given: Arguments, out: Any) -> Arithmetic:
    source, hidden = given["src"], given["ffn_weight_1"].shape[0]
    if source.is_nested:  # what nn.TransformerEncoder makes of a batch with a padding mask
        return _total([_encoder_layer({**given, "src": each}, out) for each in source.unbind()])
    attention = _multi_head(source, source, given["num_heads"])
    tokens = source.numel() // source.shape[-1]
    rest = _times(f"add {recipes.NORMALIZE}", 2 * source.numel())
    rest += _times(recipes.GELU if given["use_gelu"] else "compare", tokens * hidden)
    forward = _products(2 * source.numel() * hidden, 0, rest + attention.kernels)
    return Arithmetic(forward.macs + attention.macs, forward.kernels)


def _lstm_layer(given: Arguments, out: Any) -> Arithmetic:
    steps = given["input"].numel() // given["input"].shape[-1]
    macs = steps * (given["weight0"].numel() + given["weight1"].numel())
    cell = _times(recipes.PER_OUTPUT["sigmoid"], 3) + recipe("trig trig mul mul mul add")
    return _products(macs, 0, _times(cell, steps * given["hidden_size"]))


def _lstm_layer_backward(given: Arguments, out: Any) -> Arithmetic:
    # oneDNN computes the gradients of the input and of the first state, wanted or not.
    steps = given["input"].numel() // given["input"].shape[-1]
    macs = 2 * steps * (given["weight1"].numel() + given["weight2"].numel())
    cell = _times(recipes.PER_OUTPUT["sigmoid_backward"], 5) + _times("mul", 6) + _times("add", 6)
    return _products(macs, 0, _times(cell, steps * given["hidden_size"]))


def _quantized_product(name: str, given: Arguments, out: Any, macs: int) -> Arithmetic:
    # Packed weights always count a bias, since some engines add one of zeros and others do not.
    unbiased = name in quantized.WITHOUT_BIAS and given.get("bias") is None
    fused = _times(quantized.fused_kernels(name), _size(out))
    return _products(macs, _size(out) if unbiased else 0, fused)


def _batch_norm(given: Arguments, out: Any) -> Arithmetic:
    kernels = recipes.NORMALIZE if given.get("training") else "mul add"
    return Arithmetic(0, _times(kernels, _size(out)))


def _pool(kernel: str, finish: str = "") -> Callable[[Arguments, Any], Arithmetic]:
    def rule(given: Arguments, out: Any) -> Arithmetic:
        window = given["kernel_size"][0] * given["kernel_size"][-1]
        return Arithmetic(0, _times(kernel, _size(out) * (window - 1)) + _times(finish, _size(out)))

    return rule


def _norm(given: Arguments, out: Any) -> Arithmetic:
    order, size, results = given.get("ord", 2), _size(given["self"]), _size(out)
    if order == 2:
        each, last = "mul", "sqrt"
    else:
        each, last = ("compare", "") if abs(order) in (0, 1, math.inf) else ("pow", "pow")
    joins = _times("compare" if math.isinf(order) else "add", size - results)
    return Arithmetic(0, _times(each, size) + joins + _times(last, results))


def _norms(given: Arguments, out: Any) -> Arithmetic:
    return _total([_norm({**given, "self": each}, out) for each in given["self"]])


def _per(argument: str, kernels: str) -> Callable[[Arguments, Any], Arithmetic]:
    return lambda given, out: Arithmetic(0, _times(kernels, _size(given[argument])))


def _rows_of(argument: str) -> Callable[[Arguments, Any], Arithmetic]:
    return lambda given, out: _matrix_product(given, out, _size(given[argument]))


def _columns_of(argument: str) -> Callable[[Arguments, Any], Arithmetic]:
    return lambda given, out: _matrix_product(given, out, _size(given[argument]) * out.shape[-1])


_SPECIAL: dict[str, Callable[[Arguments, Any], Arithmetic]] = {
    "mv": _rows_of("self"),
    "dot": _rows_of("self"),
    "vdot": _rows_of("self"),
    "addmv": _rows_of("mat"),
    "addr": lambda given, out: _matrix_product(given, out, _size(out)),
    "addbmm": _columns_of("batch1"),
    "_int_mm": _columns_of("self"),
    "mkldnn_convolution": lambda given, out: _matrix_product(
        given, out, _size(out) * _size(given["weight"]) // len(given["weight"])
    ),
    "convolution_backward": _convolution_backward,
    "_native_multi_head_attention": lambda g, _: _multi_head(g["query"], g["key"], g["num_head"]),
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "mkldnn_rnn_layer": _lstm_layer,
    "mkldnn_rnn_layer_backward": _lstm_layer_backward,
    "native_batch_norm": _batch_norm,
    "cudnn_batch_norm": _batch_norm,
    "_native_batch_norm_legit": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
    "max_pool2d_with_indices": _pool("compare"),
    "quantized_max_pool2d": _pool("compare"),
    "avg_pool2d": _pool("add", "div"),
    "linalg_vector_norm": _norm,
    "_foreach_norm": _norms,
    "nll_loss_forward": _per("target", "mul add"),
    "nll_loss_backward": _per("target", "mul div"),
    "index_add": _per("source", "add"),
    "scatter_add": _per("index", "add"),
}


def count_call(
    func: Any, args: tuple[Any, ...], kwargs: Arguments, out: Any, *, plain: bool
) -> Arithmetic | None:
    """None where there is no rule. `plain` says that no argument is sparse or nested."""
    packet = func.overloadpacket
    name = plain_name(func)
    if not plain and name != "_transformer_encoder_layer_fwd":
        return None  # the shapes do not tell how much work it is
    if func.is_view or name in recipes.NO_ARITHMETIC:
        return Arithmetic(0, Counter())
    given = dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | dict(kwargs)
    if name in _SPECIAL:
        return _SPECIAL[name](given, out)
    if name.startswith("_scaled_dot_product") and "attention" in name:
        return _attention(given, out, backward=name.endswith("backward"))
    # In-place forms, such as addmm_, have the formula of their plain ones.
    if formula := flop_counter.flop_registry.get(packet) or _FORMULAS.get(name):
        options = {key: value for key, value in kwargs.items() if key != "out"}
        return _matrix_product(given, out, int(formula(*args, **options, out_val=out)) // 2)
    if (macs := quantized.quantized_macs(name, given, out)) is not None:
        return _quantized_product(name, given, out, macs)
    if name in recipes.PER_OUTPUT:
        return Arithmetic(0, _pointwise(name, given, _size(out)))
    if (
        name.startswith("_foreach_")
        and (each := name.removeprefix("_foreach_")) in recipes.PER_OUTPUT
    ):
        tensors = next(value for value in given.values() if isinstance(value, list | tuple))
        return Arithmetic(0, _pointwise(each, given, sum(map(_size, tensors))))
    if name in recipes.PER_INPUT:
        return Arithmetic(0, _times(recipes.PER_INPUT[name], _size(_first(given))))
    if name in recipes.REDUCTIONS:
        kernels = _times(recipes.REDUCTIONS[name], max(0, _size(_first(given)) - _size(out)))
        return Arithmetic(
            0, kernels + _times("div", _size(out) * ("mean" in name or "avg" in name))
        )
    return None


_FORMULAS = {
    packet.__name__: formula
    for packet, formula in flop_counter.flop_registry.items()
    if getattr(packet, "__name__", "") in ("addmm", "baddbmm")
}


def plain_name(func: Any) -> str:
    name: str = func.overloadpacket.__name__
    if func.namespace not in ("aten", "profiler"):
        return f"{func.namespace}.{name}"
    return name if name.endswith("__") else name.removesuffix("_")
