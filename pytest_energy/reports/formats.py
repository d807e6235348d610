"""Report files, told apart by their suffix."""

from pathlib import Path

from ..errors import EnergyError
from ..results.file import Results, check_writable, write_atomically

SUFFIXES = (".json",)


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise EnergyError(f"{path}: a report's name must end in {', '.join(SUFFIXES)}")
    check_writable(path)


def write_report(results: Results, path: Path, *, grid_intensity: float | None = None) -> None:
    check_report_path(path)
    write_atomically(path, results.to_json())
