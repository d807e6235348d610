"""Sharing one thread's CPU time among the places where it was seen at work."""

from collections import defaultdict
from dataclasses import dataclass, field

Key = tuple[int, ...]
"""A stack, by the identities of its code objects, which are slow to hash."""
Place = tuple[int, int]
"""A code object's identity, and an instruction."""


@dataclass
class Habit:
    """What threads were found doing at one place. Python does not tell whether a thread waits.

    While the sampler holds the GIL, a thread's clock runs only in native code. If it stands still,
    the thread either waits or gave the GIL up for us, and then we had to wait for it.
    """

    seen: int = 0
    running: int = 0
    resting: int = 0

    @property
    def waits(self) -> bool:
        return self.resting > 0.2 * self.seen and self.running < 0.15 * self.resting

    @property
    def needs_the_gil(self) -> bool:
        return not self.running and not self.waits


@dataclass
class Watched:
    """What was seen of one thread since its account was last settled."""

    clock: float
    place: Place = (0, 0)
    still_seconds: float = 0.0
    cpu_seconds: float = 0.0
    samples: int = 0
    seen: dict[tuple[Key, Place], float] = field(default_factory=lambda: defaultdict(float))
    """How long it is taken to have been at each."""
    last_work: Key | None = None

    def settle(self, habits: dict[Place, Habit], otherwise: Key) -> dict[Key, float]:
        """Its CPU seconds by stack. To charge each interval's to its end would pay for waiting."""
        work: dict[Key, float] = defaultdict(float)
        for (key, place), seconds in self.seen.items():
            if not habits[place].waits:
                work[key] += seconds
                self.last_work = key
        if not work:
            work[self.last_work or next(iter(self.seen), [otherwise])[0]] = 1.0
        scale = self.cpu_seconds / sum(work.values())
        self.cpu_seconds, self.samples = 0.0, 0
        self.seen.clear()
        return {key: scale * seconds for key, seconds in work.items()}
