"""A report for a pull request or a job summary."""

from ..results.file import Results
from .terminal import summary


def render(results: Results, *, grid_intensity: float | None = None) -> str:
    return "".join(f"    {line}\n" for line, _ in summary(results, grid_intensity=grid_intensity))
