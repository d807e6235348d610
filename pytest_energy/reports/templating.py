"""Jinja2, set up so that users' text stays text."""

from typing import TYPE_CHECKING

from ..text.tables import printable

if TYPE_CHECKING:
    from jinja2 import Template


def load_template(package: str, name: str) -> "Template":
    """A file in the package's `templates` folder. What it prints is escaped and printable."""
    import jinja2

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
