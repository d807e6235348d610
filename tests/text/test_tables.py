import pytest

from pytest_energy.text.tables import wrapped


@pytest.mark.parametrize("whole", ["--energy-save=base.json", "8.07 mJ", "95.4 MiB"])
def test_a_line_does_not_break_inside_an_option_or_a_figure(whole):
    assert wrapped(f"  {'x' * 72} {whole} more") == [f"  {'x' * 72}", f"    {whole} more"]
