"""Which of the study's tests make up its `smoke` profile.

They are tests of the quick profile, unchanged, so their results can be set beside that profile's.
Marks on parameters could not pick them: those add up, and a test has to match in several respects.
"""

import pytest

_RATIOS = (0.1, 0.5, 0.9)
# Of the sweeps: in and out channels, the feature size and the kernel size.
_SHAPES = ((96, 96, 4, 3), (96, 256, 4, 3))
# The network's smallest 3×3 layer, which is the quickest to decompose.
_LAYER = "layer1.0.conv1"


def in_smoke_profile(item: pytest.Item) -> bool:
    if not isinstance(item, pytest.Function) or not item.get_closest_marker("study"):
        return False
    params = item.callspec.params
    if params["ranks"] != "exact" or params["ratio"] not in _RATIOS:
        return False
    shape = tuple(params.get(name) for name in ("inputs", "outputs", "size", "kernel"))
    return shape in _SHAPES or params.get("layer") == _LAYER
