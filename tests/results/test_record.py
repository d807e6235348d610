from dataclasses import replace

from records import record


def test_measurements_that_differ_in_any_figure_are_unequal():
    figures = record().figures
    assert figures.with_figure("leaked_bytes", 0) != figures.with_figure("leaked_bytes", 4096)
    assert figures.with_figure("leaked_bytes", 0) == figures.with_figure("leaked_bytes", 0)
    assert figures != record(start=5).figures


def test_a_records_counts_are_those_of_its_figures():
    counted = record(others={"macs": 7, "leaked_bytes": 0})
    assert counted.counts == {"macs": 7}
    again = replace(counted, figures=counted.figures.with_figure("macs", 9))
    assert (again.counts, again.value("macs"), again.to_dict()["macs"]) == ({"macs": 9}, 9, 9)
    assert replace(counted, figures=record().figures).counts == {}
