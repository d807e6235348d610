"""The JSON format of reports and baselines."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ..errors import ResultsFileError
from ..runtime.outputs import locked, write_atomically
from ..text.units import format_bytes
from .changed import ChangedFunction
from .codec import convert, given, plain
from .machine import Machine
from .metrics import BUILT_IN
from .record import PROFILES, Record, metric_from_dict
from .session import SessionCost
from .shard import Shard

FORMAT = 1
HISTORY_LENGTH = 20
LARGEST_FILE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Results:
    """The content of a results file: its records, and the machines that their keys name."""

    machines: Mapping[str, Machine] = field(default_factory=dict)
    records: tuple[Record, ...] = ()
    notes: tuple[str, ...] = ()
    """What a reader should know about the run as a whole."""
    unknown: Mapping[str, Any] = field(default_factory=dict)
    session: SessionCost | None = None
    compared_with: str | None = None
    """What the run was to be judged against, such as ``main`` or a baseline's name."""
    missing: Mapping[str, str] = field(default_factory=dict)
    """The gated tests that did not run to their end: by id, why not."""
    problems: tuple[str, ...] = ()
    """Why the run fails as a whole, such as that it has no gated test. Each names its remedy."""
    changed: tuple[ChangedFunction, ...] | None = None
    """The project's functions that differ from the git ref's. None without a ref."""
    shard: Shard | None = None
    """Which share of a run this is, if it is not the whole."""

    @property
    def fails(self) -> bool:
        """Whether the run fails its gate."""
        return bool(self.missing or self.problems) or any(r.gated and r.fails for r in self.records)

    def to_json(self) -> str:
        """The text of a results file."""
        added = {n: m for r in self.records for n, m in r.metrics.items() if n not in BUILT_IN}
        own = {name: getattr(self, name) for name in _OWN_FIELDS} | {"metrics": added}
        data = {
            "format": FORMAT,
            "machines": dict(sorted(own.pop("machines").items())),
            "notes": own.pop("notes"),
            **plain({name: value for name, value in own.items() if value}),
            **({"changed": []} if self.changed == () else {}),
            "results": [r.to_dict() for r in sorted(self.records, key=lambda r: r.key)],
            **self.unknown,
        }
        # msgspec's own JSON refuses the lone surrogates that a file's name can bring into an id.
        return json.dumps(data, indent=1) + "\n"

    def merged(self, newer: "Results") -> "Results":
        """These results with `newer` on top. A replaced record moves into the history."""
        records = {record.key: record for record in self.records}
        for record in newer.records:
            if "profile" in (others := record.figures.others):  # a baseline has no use for it
                kept = {name: value for name, value in others.items() if name not in PROFILES}
                record = replace(record, figures=record.figures.figures(others=kept))
            if old := records.get(record.key):
                if record.figures.joules is None and old.figures.joules is not None:
                    continue  # an unknown figure must not replace a known one
                entry = old.history_entry()
                # A resumed run saves again what its first part had saved.
                again = entry["time"] and entry == record.history_entry()
                history = old.history if again else (*old.history, entry)[-HISTORY_LENGTH:]
                unknown = {k: v for k, v in old.unknown.items() if k not in record.figures.others}
                record = replace(record, history=history, unknown=unknown)
            records[record.key] = record
        used = {record.machine for record in newer.records}
        machines = {**self.machines, **{k: m for k, m in newer.machines.items() if k in used}}
        saved = {record.id for record in newer.records}
        missing = {test: why for test, why in self.missing.items() if test not in saved}
        return replace(
            self,
            machines=machines,
            records=tuple(records.values()),
            session=None,
            missing=missing | {**newer.missing},
        )


_OWN_FIELDS = tuple(f.name for f in fields(Results) if f.name not in ("records", "unknown"))


@dataclass(frozen=True)
class _Parts:
    """What the `records` are read from."""

    results: list[dict[str, Any]]
    metrics: dict[str, dict[str, Any]] = field(default_factory=dict)


def read_results(path: str | os.PathLike[str]) -> Results:
    """Read a JSON report or a baseline. `ResultsFileError` says what is wrong with a bad one."""
    path = Path(path)
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise ResultsFileError(f"{path} is over {format_bytes(LARGEST_FILE_BYTES)}, the limit")
        content = path.read_bytes()
    except FileNotFoundError:
        raise ResultsFileError(f"{path} does not exist") from None
    except OSError as error:
        raise ResultsFileError(f"{path} cannot be read: {error.strerror}") from error
    try:
        return parse_results(json.loads(content), path)
    except (ValueError, RecursionError) as error:
        cause = "it has an unresolved merge conflict" if b"\n<<<<<<< " in content else error
        raise ResultsFileError(
            f"{path} is damaged or not a results file ({cause}). It was left as it is: "
            "restore it, or delete it and save again"
        ) from error


def parse_results(data: object, path: Path) -> Results:
    if not isinstance(data, dict) or type(data.get("format")) is not int or data["format"] < 1:
        raise ValueError("it has no format number")
    if data["format"] > FORMAT:
        raise ResultsFileError(
            f"{path} has format {data['format']}, which is newer than this pytest-energy reads "
            f"({FORMAT}). It was left as it is: upgrade pytest-energy"
        )
    parts = convert(given(data), _Parts)
    metrics = BUILT_IN | {name: metric_from_dict(name, m) for name, m in parts.metrics.items()}
    records = []
    for index, entry in enumerate(parts.results, 1):
        try:
            records.append(Record.from_dict(entry, metrics))
        except (ValueError, OverflowError) as error:
            raise ValueError(f"result {index}: {error}") from error
    known = ("format", "metrics", "results", *_OWN_FIELDS)
    return replace(
        convert(given({name: data.get(name) for name in _OWN_FIELDS}), Results),
        records=tuple(records),
        unknown={name: value for name, value in data.items() if name not in known},
    )


def is_results_file(path: Path) -> bool:
    """Whether it is whole, and of a format that this version knows."""
    try:
        read_results(path)
    except ResultsFileError:
        return False
    return True


def merge_into(path: Path, results: Results) -> None:
    """Add results to a baseline. Runs that do so at once keep each other's."""
    with locked(path):
        before = read_results(path) if path.exists() else Results()
        write_atomically(path, before.merged(results).to_json())
