"""A test's parameters, as its results show them."""

from typing import Any

import pytest

from ..results.values import parameter


def parameters_of(item: pytest.Item) -> dict[str, Any]:
    given = getattr(getattr(item, "callspec", None), "params", {})
    return {name: parameter(value) for name, value in given.items()}
