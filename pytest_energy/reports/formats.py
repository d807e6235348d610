"""Report files, told apart by their suffix."""

from pathlib import Path

from ..errors import EnergyError
from ..results.file import Results, check_writable, write_atomically
from . import csv, html, markdown

_RENDERERS = {".csv": csv.render, ".md": markdown.render, ".html": html.render}
SUFFIXES = (".json", *_RENDERERS)


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise EnergyError(f"{path}: a report's name must end in {', '.join(SUFFIXES)}")
    check_writable(path)


def write_report(results: Results, path: Path, *, grid_intensity: float | None = None) -> None:
    """`grid_intensity` is in grams of CO₂ a kWh. JSON holds only what was measured."""
    check_report_path(path)
    render = _RENDERERS.get(path.suffix.lower())
    text = render(results, grid_intensity=grid_intensity) if render else results.to_json()
    write_atomically(path, text)
