"""matplotlib, which is optional, without the global state of pyplot."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import EnergyError, needs_extra
from .runtime.outputs import check_replaceable, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARK = "Drawn by pytest-energy"
_FIELD_OF_MARK = {".png": "Software", ".svg": "Creator", ".pdf": "Creator"}


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in _FIELD_OF_MARK:
        raise EnergyError(f"{path}: a plot's name must end in {', '.join(_FIELD_OF_MARK)}")
    check_replaceable(path, "plot", lambda path: _MARK.encode() in path.read_bytes())


def new_figure(width: float, height: float) -> "Figure":
    with needs_extra("report"):
        from matplotlib.figure import Figure
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def save_figure(figure: "Figure", path: Path) -> None:
    check_figure_path(path)
    suffix, picture = path.suffix.lower(), io.BytesIO()
    figure.savefig(picture, format=suffix[1:], metadata={_FIELD_OF_MARK[suffix]: _MARK})
    write_atomically(path, picture.getvalue())
