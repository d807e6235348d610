"""Jinja2, set up so that users' text stays text."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..runtime.outputs import beginning_of
from .tables import printable

if TYPE_CHECKING:
    from jinja2 import Template

_OUR_HEAD = re.compile(
    rb"""\s*<!DOCTYPE html>.*content="default-src 'none'; style-src 'unsafe-inline'[^<]*"""
    rb"<title>Energy(:| of) ",
    re.DOTALL,
)


def is_our_page(path: Path) -> bool:
    """Whether the file begins as a report or a flame graph does."""
    return bool(_OUR_HEAD.match(beginning_of(path)))


def load_template(package: str, name: str, *, also_from: Sequence[str] = ()) -> "Template":
    """A file in the package's `templates` folder. What it prints is escaped and printable.

    It may include the files of the packages `also_from`, and our style sheet.
    """
    import jinja2  # every worker process would wait for it

    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(p) for p in (package, *also_from, __package__)]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spell_out,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template(name)


def notebook_table(
    caption: str, rows: Sequence[Sequence[str]], warnings: Iterable[str] = (), page: str = ""
) -> str:
    """The first row is the header. A `page` goes below, in a frame of its own."""
    template = load_template(__package__, "notebook.html")
    return template.render(caption=caption, rows=rows, warnings=warnings, lines=page.splitlines())


def _spell_out(value: object) -> object:
    if isinstance(value, str) and not hasattr(value, "__html__") and not value.isprintable():
        return printable(value)
    return value  # what a macro returns has `__html__`, and its line breaks are meant
