"""The ranks that `FactorizedConv.from_conv` ends with, found without decomposing anything."""

from math import prod

from pytest_energy.workloads.factors._checks import check_ratio


def tensorly_ranks(method: str, ratio: float, kernel_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The ranks that TensorLy-Torch gives a kernel: one for CP, four for Tucker, three for TT.

    Args:
        method: "cp", "tucker" or "tt".
        ratio: The share of the kernel's entries to ask for. The ranks may keep quite another.
        kernel_shape: (out, in, height, width).

    Example:
        >>> tensorly_ranks("tt", 0.25, (512, 384, 3, 3))
        (384, 6, 18)
    """
    from tensorly.cp_tensor import validate_cp_rank
    from tensorly.tucker_tensor import validate_tucker_rank

    check_ratio(ratio)
    ratio = float(ratio)  # TensorLy reads an int as a rank, and only a float as a share
    if method == "cp":
        rank = int(validate_cp_rank(kernel_shape, ratio))
        if rank < 1:
            raise ValueError(f"ratio {ratio} leaves a {kernel_shape} kernel with a CP rank of 0")
        return (rank,)
    if method == "tucker":
        return tuple(map(min, map(int, validate_tucker_rank(kernel_shape, ratio)), kernel_shape))
    if method == "tt":
        # TensorLy-Torch's train runs from the input channels to the output channels.
        return _clipped_tt_ranks((*kernel_shape[1:], kernel_shape[0]), ratio)
    raise ValueError(f"method must be 'dense', 'cp', 'tucker' or 'tt', not {method!r}")


def _clipped_tt_ranks(modes: tuple[int, ...], ratio: float) -> tuple[int, ...]:
    from tensorly.tt_tensor import validate_tt_rank

    # Each SVD of TT-SVD yields no more vectors than its matrix has rows or columns, and the rows
    # depend on the rank before it as clipped. TensorLy's allow_overparametrization=False uses
    # that rank as asked for, so it cannot stand in here.
    asked = validate_tt_rank(modes, ratio)
    ranks = [1]
    for cut in range(1, len(modes)):
        ranks.append(min(int(asked[cut]), ranks[-1] * modes[cut - 1], prod(modes[cut:])))
    return tuple(ranks[1:])
