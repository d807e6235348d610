"""The raw readings of a check, and the file in which a bug report carries them."""

import platform
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import msgspec

from ...errors import EnergyError
from ...runtime.outputs import beginning_of, check_replaceable, write_atomically
from ..passwords import without_passwords
from ..processor import this_processor
from ..protocol import Domain
from ..registry import SCHEMES

_FORMAT = "pytest-energy sensor check 1"
_OTHER, _LEFT_OUT = "other", "(another package's message was left out)"

Values = list[tuple[float, float | None]]
"""Seconds since the check began, each with what was read then. None stands for a failed read."""
Load = Literal["rest", "cpu", "cuda", "rocm", "xpu", "mps"]


@dataclass(frozen=True)
class Phase:
    """A stretch of the check with one load."""

    load: Load
    start: float
    end: float
    busy_cpus: float
    """Of the whole machine, on average."""


@dataclass(frozen=True)
class Track:
    """All that was read of one domain, as its source gave it."""

    source: str
    domain: Domain
    values: Values = field(default_factory=list)
    """In the domain's unit."""
    watts: Values = field(default_factory=list)
    """The power readings of a counter that has them too."""
    errors: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Refusal:
    """A source that could not be opened."""

    source: str
    cause: str
    is_missing: bool
    """Whether the machine merely lacks it, and the user did not ask for it."""


def _this_machine() -> str:
    return f"{this_processor().model}; {platform.system()} {platform.release()}"


@dataclass(frozen=True, kw_only=True)
class Recording:
    """One check. Its findings follow from this alone."""

    format: str = _FORMAT
    machine: str = field(default_factory=_this_machine)
    refusals: list[Refusal]
    phases: list[Phase]
    tracks: list[Track]


def check_output(path: Path) -> None:
    check_replaceable(path, "sensor check", _is_ours)


def _is_ours(path: Path) -> bool:
    start = b'{"format":' + msgspec.json.encode(_FORMAT)
    return beginning_of(path).startswith(start)


def _public_name(source: str) -> str:
    """Without what follows the colon: an address, a path, or a secret in a form unknown to us."""
    scheme = source.partition(":")[0]
    return scheme if scheme in SCHEMES else _OTHER


def _public_text(source: str, text: str) -> str:
    return _LEFT_OUT if _public_name(source) == _OTHER else without_passwords(text)


def save(recording: Recording, path: Path) -> None:
    """Write it without the sources' options, and without messages that we cannot vouch for."""
    refusals = [
        replace(each, source=_public_name(each.source), cause=_public_text(each.source, each.cause))
        for each in recording.refusals
    ]
    tracks = [
        replace(
            each,
            source=_public_name(each.source),
            errors=[_public_text(each.source, error) for error in each.errors],
        )
        for each in recording.tracks
    ]
    check_output(path)
    public = replace(recording, refusals=refusals, tracks=tracks)
    write_atomically(path, msgspec.json.encode(public) + b"\n")


def load(path: Path) -> Recording:
    try:
        recording = msgspec.json.decode(path.read_bytes(), type=Recording)
        if recording.format != _FORMAT:
            raise ValueError(f"its format is {recording.format!r}")
        if recording.tracks and [phase.load for phase in recording.phases[:2]] != ["rest", "cpu"]:
            raise ValueError("it lacks a phase")
    except OSError as error:
        raise EnergyError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, msgspec.DecodeError) as error:
        raise EnergyError(
            f"{path} is not a file from `pytest-energy doctor --check`: {error}"
        ) from None
    return recording
