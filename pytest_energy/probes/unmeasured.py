"""What the fixture does without ``--energy``: call each function once."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import pytest

from ..measuring.awaiting import finish
from ..measuring.unfinished import is_stream


def skip() -> NoReturn:
    pytest.skip("this test reads an energy figure, and --energy is off")


class Unmeasured:
    """A stand-in for a result. It has the `value`, and reading a figure skips the test."""

    def __init__(self, name: str | None, value: object = None) -> None:
        self.name = name
        self.value = value

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        skip()

    def __repr__(self) -> str:
        return "not measured: --energy is off"


class UnmeasuredComparison(dict[str, Unmeasured]):
    """A stand-in for a comparison, with an `Unmeasured` for each candidate."""

    def ratio(self, name: str) -> NoReturn:
        skip()


def call_once(function: Callable[[], Any]) -> Any:
    async def awaited() -> Any:
        return await value

    value = function()
    return finish(awaited(), True) if inspect.isawaitable(value) else value


def call_each(
    candidates: Mapping[Any, Callable[..., Any]],
    setup: Callable[[], Any] | None,
    give: Callable[[UnmeasuredComparison], Any],
) -> Any:
    def call(function: Callable[..., Any], argument: object) -> Any:
        return function() if argument is None else function(argument)

    async def call_later(function: Callable[..., Any]) -> Any:
        value = call(function, await setup() if setup else None)
        return await value if inspect.isawaitable(value) else value

    later = inspect.iscoroutinefunction(setup)
    values = {
        name: call_later(function) if later else call(function, setup() if setup else None)
        for name, function in candidates.items()
    }

    async def gather() -> Any:
        results = UnmeasuredComparison()
        for name, value in values.items():
            results[name] = Unmeasured(name, await value if inspect.isawaitable(value) else value)
        return give(results)

    awaits = any(inspect.isawaitable(value) or is_stream(value) for value in values.values())
    return finish(gather(), awaits)
