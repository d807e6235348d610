"""A quick look passes only what shows no change."""

import random

import pytest
from sampling import ANY, RULES, turns_of

from pytest_energy.gate.judge import judge
from pytest_energy.gate.paired import pair_sample
from pytest_energy.gate.samples import Samples


def energy_check(ratios):
    turns = [turn for ratio in ratios for turn in turns_of({}, {"joules": ratio, "seconds": ratio})]
    samples = Samples(pairs=[pair_sample(ANY, ANY, turns)], is_quick_look=True)
    return judge(RULES, samples, ANY).record.checks["joules"]


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([1, 1.03, 0.98, 1.01], "pass"),
        ([1], "inconclusive"),  # too few turns to tell noise
        ([1.08] * 4, "inconclusive"),
        ([0.5] * 4, "inconclusive"),  # something reached it after all
        ([1, 1, 1, 1, 1, 1, 1, 5], "inconclusive"),  # only some calls pay
        ([0.6, 1.5, 0.6, 1.5], "inconclusive"),
    ],
)
def test_only_a_level_and_narrow_look_passes(ratios, verdict):
    check = energy_check(ratios)
    assert check.verdict == verdict
    assert verdict != "pass" or check.low < 1 < check.high <= 1.25


def test_no_noise_hides_a_doubling():
    chance = random.Random(0)
    for spread in (0.05, 0.2, 0.3):
        looks = ([2 * chance.lognormvariate(0, spread) for _ in range(4)] for _ in range(100))
        assert {energy_check(look).verdict for look in looks} == {"inconclusive"}
