"""What other packages add to the reports, through an entry point."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..results.file import Results

ENTRY_POINT_GROUP = "pytest_energy.report_sections"


@dataclass(frozen=True)
class Section:
    """What another package adds to the HTML page, after the changes.

    An entry point in `pytest_energy.report_sections` names a function that takes the `Results` and
    returns sections. Plain strings are escaped, so HTML in `body` and CSS in `style` come from your
    macros, as in ``body=load_template("my_package", "water.html").module.bars(litres)``.

    A `headline` is the section's answer in a few words. The first one heads the page, and the
    Markdown report, of a run that has no verdict to report.
    """

    title: str
    legend: str
    body: str = ""
    style: str = ""
    headline: str = ""


def added_sections(results: Results) -> Iterator[Section]:
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name):
        try:
            yield from entry.load()(results)
        except Exception as error:  # another package's fault must not cost a long run its report
            yield Section(entry.name, f"{entry.value} could not draw this section: {error!r}")


def answer_of(sections: Iterable[Section]) -> str:
    return next((section.headline for section in sections if section.headline), "")
