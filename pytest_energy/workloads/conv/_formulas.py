"""What a layer costs, without running it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from pytest_energy.workloads.conv._geometry import Geometry, Pair, pair
from pytest_energy.workloads.factors._factors import factor_shapes


@dataclass(frozen=True)
class LayerCost:
    """What `layer_cost` gives: the counts of one forward pass, and the number of weights."""

    macs: int
    intermediate_bytes: int
    parameters: int


def layer_cost(
    method: str,
    ranks: Sequence[int] = (),
    *,
    in_channels: int,
    out_channels: int,
    kernel_size: int | Pair,
    input_size: int | Pair,
    batch: int = 1,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    dilation: int | Pair = 1,
    item_bytes: int = 4,
) -> LayerCost:
    """What `count_ops` would count for a dense or TensorLy-Torch layer, without building it.

    The arguments that are not listed are those of `Conv2d`.

    Args:
        method: "dense", "cp", "tucker" or "tt".
        ranks: As from `tensorly_ranks`; none for a dense layer.
        input_size: The height and width of an image, or one number for both.
        batch: The number of images.
        item_bytes: Of one number: 4 for float32.

    Example:
        >>> layer_cost("dense", in_channels=8, out_channels=16, kernel_size=3, input_size=12)
        LayerCost(macs=115200, intermediate_bytes=0, parameters=1152)
    """
    taps, size = pair(kernel_size), pair(input_size)
    shape = (out_channels, in_channels, *taps)
    if min(*shape, *size, *pair(stride), *pair(dilation), batch) < 1 or min(pair(padding)) < 0:
        raise ValueError("sizes, strides and dilations must be 1 or more, and padding 0 or more")
    height, width = Geometry(pair(stride), pair(padding), pair(dilation)).output_size(size, taps)
    # Pixels of the whole batch: at the input, once the height is done, and at the output.
    before, between, after = batch * prod(size), batch * height * size[1], batch * height * width
    if method == "dense":
        return LayerCost(after * prod(shape), 0, prod(shape))
    entries = [prod(factor) for factor in factor_shapes(method, shape, ranks)]
    if method == "cp":
        out, first, tall, wide = entries
        macs = before * first + between * tall + after * (wide + out)
        stored = ranks[0] * (before + between + 2 * after)  # the last is scaled by CP's weights
    elif method == "tt":
        first, tall, wide, out = entries
        macs = before * first + between * tall + after * (wide + out)
        stored = before * ranks[0] + between * ranks[1] + after * ranks[2]
    else:
        # The core gets its spatial factors back on every call.
        half, whole = (ranks[0] * ranks[1] * taps[0] * n for n in (ranks[3], taps[1]))
        macs = (
            half * ranks[2] + whole * ranks[3] + before * entries[2] + after * (whole + entries[1])
        )
        stored = half + whole + before * ranks[1] + after * ranks[0]
        if ranks[0] * ranks[1] > 1:  # unfolding copies, unless a mode of size 1 makes it a view
            stored += entries[0] * (min(ranks[2:]) > 1) + half * (taps[0] > 1)
    return LayerCost(macs, stored * item_bytes, sum(entries))
