"""Products with quantized or packed weights, each counted as the float one that it stands for."""

import math
import re
from collections.abc import Mapping
from typing import Any

import torch

HIDDEN_PRODUCTS = (
    "fbgemm_linear_int8_weight",
    "fbgemm_linear_int8_weight_fp32_activation",
    "fbgemm_linear_fp16_weight",
    "fbgemm_linear_fp16_weight_fp32_activation",
    "_wrapped_quantized_linear_prepacked",
)
"""Declared as made of other operators, though they multiply in code that calls none."""

WITHOUT_BIAS = (
    "_weight_int8pack_mm",
    "_weight_int4pack_mm",
    "_weight_int4pack_mm_for_cpu",
    "_weight_int4pack_mm_with_scales_and_zeros",
    "_scaled_mm_v2",
    "quantized.int4mm_packed_weight_cpu",
    "quantized.matmul",
)

_LAYER = re.compile(
    r"_?quantized\.(?P<kind>linear|conv\dd|conv_transpose\dd)"
    r"(?:_(?P<fused>relu|leaky_relu|tanh|add|add_relu))?(?:_dynamic(?:_fp16)?)?"
)
_FUSED = {
    "relu": "compare",
    "leaky_relu": "compare mul",
    "tanh": "trig",
    "add": "add",
    "add_relu": "add compare",
}


def quantized_macs(name: str, given: Mapping[str, Any], out: Any) -> int | None:
    """None for an operator that is no such product, or whose weights cannot be read."""
    layer = _LAYER.fullmatch(name)
    if not layer and name not in (*WITHOUT_BIAS, *HIDDEN_PRODUCTS, "_dyn_quant_matmul_4bit"):
        return None
    batch, *others = given.values()
    if not layer or layer["kind"] == "linear":
        return int(out.numel() * batch.shape[-1])
    packed: Any = next(value for value in others if isinstance(value, torch.ScriptObject))
    try:
        weight, _ = packed.unpack()
    except RuntimeError:  # QNNPACK runs 3-D convolutions, but cannot give their weights back
        return None
    swept = batch if "transpose" in layer["kind"] else out
    return int(swept.numel() * math.prod(weight.shape[1:]))


def fused_kernels(name: str) -> str:
    """What the operator does to each output after the product."""
    layer = _LAYER.fullmatch(name)
    return _FUSED[layer["fused"]] if layer and layer["fused"] else ""
