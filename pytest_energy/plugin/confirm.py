"""Measuring a test again, in a process of its own."""

from collections.abc import Callable, Sequence

import pytest

from ..results.record import Record
from ..results.values import shorten
from ..sides.process import Invocation, Side, SideEnded


def measure_again(
    invocation: Callable[[], Invocation], item: pytest.Item
) -> Sequence[Record] | str:
    root = invocation().rootdir
    try:
        with Side(invocation(), root, root, [str(item.path.resolve())]) as side:
            side.receive()
            done = side.ask({"do": "run", "test": shorten(item.nodeid), "alone": True})
    except SideEnded as error:
        return str(error)
    problem: str | None = done["problem"]
    for result in done["results"]:
        del result["took_turns"]
    return problem or [Record.from_dict(result) for result in done["results"]]
