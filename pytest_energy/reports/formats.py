"""Report files, told apart by their suffix."""

import re
from pathlib import Path

from ..errors import EnergyError
from ..results.file import Results, is_results_file
from ..runtime.outputs import beginning_of, check_replaceable, write_atomically
from ..text.html import is_our_page
from . import csv, html, markdown

_MARKDOWN_MARK = "\n<!-- Written by pytest-energy -->\n"
# Reports without the mark end in a footer, unless they have no results.
_OUR_MARKDOWN = re.compile(
    rf"## (.*{_MARKDOWN_MARK}|(\S+ )?Energy: (.*</sub>\n|0 results, nothing compared\n.*))",
    re.DOTALL,
)


def _is_our_markdown(path: Path) -> bool:
    return bool(_OUR_MARKDOWN.fullmatch(path.read_text(encoding="utf-8", errors="replace")))


def _is_our_csv(path: Path) -> bool:
    return beginning_of(path).startswith(b"id,name,machine,verdict,joules,")


_RENDERERS = {".csv": csv.render, ".md": markdown.render, ".html": html.render}
_IS_OURS = {
    ".json": is_results_file,
    ".csv": _is_our_csv,
    ".md": _is_our_markdown,
    ".html": is_our_page,
}
SUFFIXES = tuple(_IS_OURS)


def check_report_path(path: Path) -> None:
    """Refuse a name of no known format, and a file that is there and is not our report."""
    if path.suffix.lower() not in SUFFIXES:
        raise EnergyError(f"{path}: a report's name must end in {', '.join(SUFFIXES)}")
    check_replaceable(path, "report", _IS_OURS[path.suffix.lower()])


def write_report(results: Results, path: Path, *, grid_intensity: float | None = None) -> None:
    """`grid_intensity` is in grams of CO₂ a kWh. JSON holds only what was measured."""
    check_report_path(path)
    suffix = path.suffix.lower()
    render = _RENDERERS.get(suffix)
    text = render(results, grid_intensity=grid_intensity) if render else results.to_json()
    write_atomically(path, text + _MARKDOWN_MARK if suffix == ".md" else text)
