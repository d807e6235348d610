"""The scalar operations behind each element, by the textbook formula of each operator."""

from collections import Counter


def recipe(text: str) -> Counter[str]:
    return Counter(text.split())


def _table(*rows: tuple[str, str]) -> dict[str, Counter[str]]:
    return {name: recipe(kernels) for names, kernels in rows for name in names.split()}


# Negation counts as a multiplication by -1, as in the paper.
_SIGMOID = "mul exp add div"
SOFTMAX = "compare sub exp add div"
SOFTMAX_BACKWARD = "mul add sub mul"
_STATISTICS = "add sub mul add"
NORMALIZE = f"{_STATISTICS} sub mul mul add"
GELU = "mul erf add mul mul"

PER_OUTPUT = _table(
    ("add", "add"),
    ("sub rsub", "sub"),
    ("mul neg native_dropout_backward", "mul"),
    ("div reciprocal remainder fmod floor_divide", "div"),
    ("exp exp2 expm1", "exp"),
    ("log log2 log10 log1p", "log"),
    ("sqrt", "sqrt"),
    ("rsqrt", "sqrt div"),
    ("pow", "pow"),
    ("sin cos tan asin acos atan atan2 sinh cosh tanh", "trig"),
    ("erf erfc erfinv", "erf"),
    ("round floor ceil trunc frac", "round"),
    ("abs sign sgn relu threshold threshold_backward maximum minimum fmax fmin", "compare"),
    ("eq ne lt le gt ge isnan isinf where masked_fill clamp_min clamp_max", "compare"),
    ("clamp hardtanh hardtanh_backward nan_to_num", "compare compare"),
    ("leaky_relu leaky_relu_backward _prelu_kernel", "compare mul"),
    ("logical_and logical_or logical_not logical_xor", "bit"),
    ("bitwise_and bitwise_or bitwise_not bitwise_xor __lshift__ __rshift__", "bit"),
    ("index index_select gather take embedding", "lookup"),
    ("rand randn randint rand_like randn_like randperm uniform normal bernoulli random", "random"),
    ("native_dropout", "random mul mul"),
    ("addcmul", "mul add"),
    ("addcdiv", "div add"),
    ("lerp", "sub mul add"),
    ("sigmoid", _SIGMOID),
    ("sigmoid_backward tanh_backward", "sub mul mul"),
    ("silu", f"{_SIGMOID} mul"),
    ("silu_backward", f"{_SIGMOID} sub mul add mul mul"),
    ("gelu", GELU),
    ("gelu_backward", "mul erf add mul mul mul exp mul mul add mul"),
    ("elu", "compare exp sub mul"),
    ("softplus", "compare exp log"),
    ("hardsigmoid", "add compare compare div"),
    ("hardswish", "add compare compare div mul"),
    ("_softmax _safe_softmax", SOFTMAX),
    ("_softmax_backward_data", SOFTMAX_BACKWARD),
    ("_log_softmax", "compare sub exp add sub"),
    ("_log_softmax_backward_data", "add exp mul sub"),
    ("cumsum", "add"),
    ("cumprod", "mul"),
    ("mse_loss_backward", "sub mul mul"),
    ("native_layer_norm native_group_norm", NORMALIZE),
    ("upsample_bilinear2d", "mul mul mul mul add add add"),
    ("quantize_per_tensor quantize_per_channel", "div round add compare compare"),
    ("dequantize", "sub mul"),
    ("quantized.add", "add"),
    ("quantized.add_relu", "add compare"),
    ("quantized.mul", "mul"),
)
PER_INPUT = _table(
    ("mse_loss", "sub mul add"),
    ("var std var_mean std_mean", _STATISTICS),
    ("logsumexp", "compare sub exp add"),
    ("aminmax", "compare compare"),
    ("equal", "compare"),
    ("embedding_dense_backward max_pool2d_with_indices_backward", "add"),
    ("native_batch_norm_backward native_layer_norm_backward native_group_norm_backward",
     "sub mul mul add add mul sub sub mul"),
)  # fmt: skip
REDUCTIONS = {
    **dict.fromkeys(("sum", "nansum", "mean", "_adaptive_avg_pool2d"), "add"),
    **dict.fromkeys(("max", "min", "amax", "amin", "argmax", "argmin"), "compare"),
    "prod": "mul", "all": "bit", "any": "bit",
}  # fmt: skip
NO_ARITHMETIC = frozenset(
    """
    empty empty_like empty_strided new_empty new_empty_strided zeros zeros_like new_zeros ones
    ones_like new_ones full full_like new_full scalar_tensor arange linspace eye fill zero clone
    copy _to_copy cat stack repeat flip roll tril triu constant_pad_nd reflection_pad2d
    replication_pad2d _unsafe_view unsafe_split unsafe_split_with_sizes lift_fresh_copy
    _local_scalar_dense resize set select_backward slice_backward slice_scatter select_scatter
    diag_embed im2col pixel_shuffle upsample_nearest2d t transpose squeeze unsqueeze as_strided
    detach record_stream is_same_size _record_function_enter_new _record_function_exit
    _nested_tensor_from_mask_left_aligned sym_size sym_numel sym_stride sym_storage_offset
    _foreach_zero _foreach_copy _efficientzerotensor _empty_affine_quantized int_repr q_scale
    q_zero_point qscheme
    """.split()  # noqa: SIM905
)
