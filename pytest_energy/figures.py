"""matplotlib, which is optional, without the global state of pyplot."""

from pathlib import Path
from typing import TYPE_CHECKING

from .errors import EnergyError, needs_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = (".png", ".svg", ".pdf")


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise EnergyError(f"{path}: a plot's name must end in {', '.join(_SUFFIXES)}")


def new_figure(width: float, height: float) -> "Figure":
    with needs_extra("report"):
        from matplotlib.figure import Figure
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def save_figure(figure: "Figure", path: Path) -> None:
    check_figure_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    except OSError as error:
        raise EnergyError(f"{path} cannot be written: {error.strerror}") from error
