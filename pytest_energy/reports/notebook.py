"""Results as a notebook shows them."""

from collections.abc import Iterable, Sequence

from .templating import load_template


def table(
    caption: str, rows: Sequence[Sequence[str]], warnings: Iterable[str] = (), page: str = ""
) -> str:
    """The first row is the header. A `page` goes below, in a frame of its own."""
    template = load_template("pytest_energy.reports", "notebook.html")
    return template.render(caption=caption, rows=rows, warnings=warnings, lines=page.splitlines())
