"""Running to its end what a benchmarked function returns unfinished, such as a generator."""

import inspect
import sys
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import Future, wait
from itertools import islice
from typing import Any

from ..errors import EnergyError

_MOST_ITEMS, _MOST_SECONDS = 10_000_000, 10.0
"""Beyond either, the work is taken for endless."""
_LONGEST_STRIDE = 1024
_KEPT_BYTES = 32_000
"""Too little to show in a peak."""
_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes)
_METHODS_OF_ITERATORS = {"send", "throw", "close", "asend", "athrow", "aclose", "from_iterable"}
_END = object()


class UsedUp(EnergyError):
    """A later call's iterator was empty, since the first call took all of its input."""


def is_iterator(value: object) -> bool:
    return hasattr(type(value), "__next__") or hasattr(type(value), "__anext__")


def is_lazy(value: object) -> bool:
    """Whether it is an iterator and nothing else. A file or a cursor is not there to be used up."""
    if not is_iterator(value) or inspect.isawaitable(value):
        return False
    public = (name for name in dir(type(value)) if not name.startswith("_"))
    methods = {name for name in public if callable(getattr(type(value), name, None))}
    return methods <= _METHODS_OF_ITERATORS


def is_stream(value: object) -> bool:
    """Whether it is lazy, and only ``async for`` gets its items."""
    return not hasattr(type(value), "__next__") and is_lazy(value)


def is_unfinished(value: object) -> bool:
    return issubclass(type(value), Future) or is_lazy(value)


class Finisher:
    """Finishes the values of one function: it drains an iterator, and waits for a pool's future.

    Items are dropped as they come, so that they are not charged as memory. Only a first call's few
    small ones are kept, for the caller to iterate.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self._now, self._drop = now, deque[Any](maxlen=0).extend
        self.has_work = self.iterates = False
        """Whether the first value was unfinished, and whether it was an iterator."""
        self._kind: type | None = None
        self._items: list[Any] | None = None
        self._returned: Any = None
        self._count = self._bytes = 0

    def first(self, value: Any) -> None:
        """Finish the first call's value, unless it is a stream. Refuse what does not end."""
        if not is_unfinished(value) or is_stream(value):
            return
        self._begin(value)
        if not self.iterates:
            return self.later(value)
        try:
            while self._items is not None:
                self._keep(next(value))
        except StopIteration as end:
            self._returned = end.value
            return
        # In strides, since a look at the clock for each item would cost more than many an item.
        stride = 1
        while next(islice(value, stride - 1, None), _END) is not _END:
            self._advance(stride)
            stride = min(2 * stride, _LONGEST_STRIDE)

    async def first_async(self, value: Any) -> None:
        if not is_stream(value):
            return self.first(value)
        self._begin(value)
        try:
            while True:
                self._keep(await anext(value))
        except StopAsyncIteration:
            pass

    def later(self, value: Any) -> None:
        if type(value) is not self._kind and not is_unfinished(value):
            return
        if not hasattr(value, "__next__"):
            if not wait([value], _MOST_SECONDS).done:
                raise EnergyError(
                    f"the function returns a future that is not done after {_MOST_SECONDS:g} s. To "
                    "wait longer, benchmark `lambda: fn().result()`"
                )
            value.result()
        elif next(value, _END) is not _END:
            self._drop(value)
        else:
            self._found_empty()

    async def later_async(self, value: Any) -> None:
        if hasattr(type(value), "__next__") or not hasattr(type(value), "__anext__"):
            return self.later(value)
        if await anext(value, _END) is _END:
            return self._found_empty()
        while await anext(value, _END) is not _END:
            pass

    def replay(self) -> Iterator[Any] | AsyncIterator[Any] | None:
        """An iterator like the first call's, if its items were kept."""
        items, returned = self._items, self._returned
        if items is None:
            return None

        def generator() -> Generator[Any, Any, Any]:
            for item in items:  # noqa: UP028, since a list's iterator has no send()
                yield item
            return returned

        async def stream() -> AsyncIterator[Any]:
            for item in items:
                yield item

        return generator() if hasattr(self._kind, "__next__") else stream()

    def _begin(self, value: object) -> None:
        self.has_work, self.iterates, self._kind = True, is_iterator(value), type(value)
        self._began = self._now()
        # Another class may have attributes that its caller reads.
        if self._kind.__module__ in ("builtins", "itertools"):
            self._items = []

    def _keep(self, item: object) -> None:
        """Only immutable items are sure to stay as they are, and to hold no more than it seems."""
        self._advance(1)
        if self._items is None:
            return
        parts = item if type(item) is tuple else (item,)
        if len(parts) < _KEPT_BYTES and all(type(part) in _IMMUTABLE for part in parts):
            self._bytes += sys.getsizeof(parts) + sum(map(sys.getsizeof, parts))
            if self._bytes <= _KEPT_BYTES:
                return self._items.append(item)
        self._items = None

    def _advance(self, items: int) -> None:
        self._count += items
        seconds = self._now() - self._began
        if self._count > _MOST_ITEMS or seconds > _MOST_SECONDS:
            raise EnergyError(
                f"the function returns an iterator that has not ended after {self._count:,} items "
                f"in {seconds:.1f} s. Benchmark a function that takes the items that you mean, "
                "such as `lambda: list(itertools.islice(fn(), 1000))`"
            )

    def _found_empty(self) -> None:
        if self._count:
            raise UsedUp(
                "the function's iterator is empty after the first call, which used up its input. "
                "Make the input in the function, or in setup="
            )
