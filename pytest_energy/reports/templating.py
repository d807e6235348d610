"""Jinja2, set up so that users' text stays text."""

import re
from pathlib import Path

import jinja2

from ..results.outputs import beginning_of
from ..text.tables import printable

_OUR_HEAD = re.compile(
    rb"""\s*<!DOCTYPE html>.*content="default-src 'none'; style-src 'unsafe-inline'[^<]*"""
    rb"<title>Energy(:| of) ",
    re.DOTALL,
)


def is_our_page(path: Path) -> bool:
    """Whether the file begins as a report or a flame graph does."""
    return bool(_OUR_HEAD.match(beginning_of(path)))


def load_template(package: str, name: str) -> jinja2.Template:
    """A file in the package's `templates` folder. What it prints is escaped and printable."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_spell_out,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template(name)


def _spell_out(value: object) -> object:
    if isinstance(value, str) and not hasattr(value, "__html__") and not value.isprintable():
        return printable(value)
    return value  # what a macro returns has `__html__`, and its line breaks are meant
