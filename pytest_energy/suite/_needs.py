"""What the suite's modules share."""

import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

COUNTED = pytest.mark.energy(counts_from=Path(__file__).with_name("counts.json"))
# A reference does the same work, so the ratios are about 1. Each budget lies halfway to the least
# fault that must show: half as much energy again, or twice the memory.
MAX_RATIO, MAX_MEMORY_RATIO = 1.25, 1.5
BUDGETED = pytest.mark.energy(
    max_ratio=MAX_RATIO,
    max_memory_ratio=MAX_MEMORY_RATIO if sys.platform == "linux" else None,  # others only sample it
)


def require(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        # Not a skip: a CI job that measured nothing must not be green.
        pytest.fail(
            f"The suite needs the [tensor] extra (missing: {', '.join(missing)}). "
            "Install it with: pip install '.[tensor]' in a clone",
            pytrace=False,
        )
