"""What the suite's modules share."""

from importlib.util import find_spec
from pathlib import Path

import pytest

COUNTED = pytest.mark.energy(counts_from=Path(__file__).with_name("counts.json"))


def require(*modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        # Not a skip: a CI job that measured nothing must not be green.
        pytest.fail(
            f"The suite needs the [tensor] extra (missing: {', '.join(missing)}). "
            "Install it with: pip install '.[tensor]' in a clone",
            pytrace=False,
        )
