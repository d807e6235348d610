"""Running a benchmark's coroutine from plain code, or handing it to the caller's event loop."""

import sys
from collections.abc import AsyncIterator, Awaitable, Coroutine, Generator
from typing import Any, NoReturn, TypeVar

T = TypeVar("T")


def in_event_loop() -> bool:
    try:
        if "trio" in sys.modules and sys.modules["trio"].lowlevel.in_trio_task():
            return True
        return "asyncio" in sys.modules and bool(sys.modules["asyncio"].get_running_loop())
    except RuntimeError:
        return False


def finish(work: Coroutine[Any, Any, T], awaits: bool) -> Any:
    """Finish `work` and give its result; inside an event loop, async work is returned to await."""
    if not awaits:
        try:
            work.send(None)
        except StopIteration as finished:
            return finished.value
        raise AssertionError("a benchmark of a plain function never suspends")
    if in_event_loop():
        return work
    import asyncio

    # Not asyncio.run, which would unset an event loop that the program has installed.
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(work)
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


async def stream_of(work: Awaitable[AsyncIterator[T]]) -> AsyncIterator[T]:
    """For a caller who writes ``async for``, and no ``await``."""
    async for item in await work:
        yield item


class Ready(Coroutine[Any, Any, T]):
    """A coroutine that has its result already. Unlike Python's own, it need not be awaited."""

    def __init__(self, result: T) -> None:
        self._result = result

    def send(self, value: object) -> NoReturn:
        raise StopIteration(self._result)

    def throw(self, error: Any, *details: Any) -> NoReturn:
        raise error

    def close(self) -> None:
        pass

    def __await__(self) -> Generator[Any, None, T]:
        yield from ()
        return self._result
