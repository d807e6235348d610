"""Which changed functions are worth more than the usual time."""

import pytest
from records import record

from pytest_energy.gate.paired import pair_sample
from pytest_energy.gate.samples import Incidental, Samples
from pytest_energy.refs.function_costs import FunctionCosts


@pytest.mark.parametrize(
    ("own", "around", "is_gross"), [(8, 1.1, True), (1.5, 1.4, True), (1.5, 1.1, False)]
)
def test_a_function_that_doubled_gets_more_time_however_little_shows_around_it(
    own, around, is_gross
):
    def pair(growth):
        return pair_sample(*(record(joules=each, seconds=each) for each in (1, growth)), [])

    samples = Samples(pairs=[pair(own)], incidental=Incidental(outermost=[pair(around).changes]))
    assert FunctionCosts(None, 1, 1, False, False, samples=samples).seems_gross is is_gross
