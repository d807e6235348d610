"""The errors that this package raises on purpose."""

import contextlib
from collections.abc import Iterator


class EnergyError(Exception):
    """The base of the errors that this package raises.

    The message names the cause, and the fix where there is one.
    """


class SourceError(EnergyError):
    """A source of energy figures cannot be opened or read."""


class SourceMissing(SourceError):
    """The machine has no such sensor, so there is nothing for the user to fix."""


class ResultsFileError(EnergyError):
    """A results or baseline file is missing, damaged or too new."""


class PowerLogError(EnergyError, ValueError):
    """A meter's log cannot be read, is ambiguous, or does not cover what was asked."""


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around imports of optional packages."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise EnergyError(
            f"this needs {error.name}, from the [{extra}] extra: "
            f"pip install '.[{extra}]' in a clone"
        ) from error
