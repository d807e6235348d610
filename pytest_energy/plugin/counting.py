"""Counting a test's operations, in passes that are not measured."""

import contextlib
from collections.abc import Iterator
from typing import Any

from ..gate.counts import NOTHING_COUNTED, is_empty


@contextlib.contextmanager
def counting(into: dict[str | None, dict[str, Any]], name: str | None) -> Iterator[None]:
    """Keep the block's counts as the fields of a result."""
    from .. import ops

    # isort: split
    import torch

    with ops.count_ops() as found:
        yield
    into[name] = {
        "macs": found.macs,
        "operations": found.operations,
        "intermediate_bytes": found.intermediate_bytes,
        "peak_tensor_memory": found.peak_tensor_memory,
        "kernels": dict(sorted(found.kernels.items())),
        "uncounted": dict(sorted(found.uncounted.items())),
        "torch": str(torch.__version__).partition("+")[0],
    }


def count_warnings(counts: dict[str, Any]) -> list[str]:
    if counts.get("uncounted"):
        return [f"operators without a rule are not in the counts: {', '.join(counts['uncounted'])}"]
    return [NOTHING_COUNTED] if counts and is_empty(counts) else []
