import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_energy.text import units


@pytest.mark.parametrize(
    ("value", "table", "expected"),
    [
        ("50 mJ", units.JOULES, 0.05),
        ("2Wh", units.JOULES, 7200),
        (1e-5, units.JOULES, 1e-5),
        ("200 MB", units.BYTES, 2e8),
        ("1.5 GiB", units.BYTES, 1.5 * 2**30),
    ],
)
def test_quantities(value, table, expected):
    assert units.parse_quantity(value, table) == pytest.approx(expected)


@pytest.mark.parametrize("value", ["5 MB", "5 mj", -1, "nan", "1e999", True, "", "1,5 J"])
def test_bad_quantities(value):
    with pytest.raises(ValueError, match="mJ, J, kJ"):
        units.parse_quantity(value, units.JOULES)


@given(st.floats(1e-9, 1e8))
def test_what_is_printed_reads_back(joules):
    text = units.format_joules(joules)
    assert units.parse_quantity(text, units.JOULES) == pytest.approx(joules, rel=0.0051)


def test_formats():
    assert units.format_joules(412.3, 3.04) == "412 J ± 3"
    assert units.format_joules(0.9999) == "1.00 J"
    assert units.format_joules(None) == "unknown"
    assert units.format_bytes(1.2 * 2**30) == "1.20 GiB"
