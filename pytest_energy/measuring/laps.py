"""Wall times of small groups of calls, as other benchmark tools report them."""

from array import array
from collections.abc import Callable, Iterator


class Laps:
    """The seconds of each run of `size` calls, however a schedule cuts those into rounds."""

    def __init__(self, size: int) -> None:
        self.size, self.seconds = size, array("d")
        self.left = 0
        """The calls that the latest lap still lacks."""

    def begin_with(self, seconds: float) -> None:
        """Count a first call that was timed elsewhere."""
        self.seconds.append(seconds)
        self.left = self.size - 1

    def each(self, calls: int, now: Callable[[], float]) -> Iterator[int]:
        """As ``range(calls)``, while it times the loop's body."""
        while calls:
            if not self.left:
                self.seconds.append(0.0)
                self.left = self.size
            batch = min(calls, self.left)
            calls, self.left = calls - batch, self.left - batch
            began = now()
            yield from range(batch)
            self.seconds[-1] += now() - began
