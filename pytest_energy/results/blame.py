"""What a regression is laid to."""

from dataclasses import dataclass

from .codec import Amount


@dataclass(frozen=True)
class Blame:
    """A function that takes more energy or time, or a line that allocates more, in one call."""

    metric: str
    function: str
    file: str
    line: int
    old: Amount | None
    """None if it was not seen on the old side, where it may have cost something all the same."""
    new: Amount
    inside: str | None = None
    """Where most of the growth lies, if that is in something that it calls."""

    @property
    def place(self) -> str:
        return f"{self.function} ({self.file}:{self.line})" if self.file else self.function
