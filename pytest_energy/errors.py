"""The errors that this package raises on purpose."""


class EnergyError(Exception):
    """Base class. The message names the cause, and the fix where there is one."""


class SourceError(EnergyError):
    """A source of energy figures cannot be opened or read."""


class SourceMissing(SourceError):
    """The machine has no such sensor, so there is nothing for the user to fix."""


class ResultsFileError(EnergyError):
    """A results or baseline file is missing, damaged or too new."""
